package docs_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// TestInstall runs the commands of the README's Install section, by either route.
func TestInstall(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("git is not installed")
	}
	_, section, _ := strings.Cut(read(t, "README.md"), "\n## Install\n")
	section, _, _ = strings.Cut(section, "\n## ")
	steps := blocks("sh", section)
	require.Len(t, steps, 3, "want a clone, an archive, and what follows both")

	checkout := snapshot(t)
	for name, fetch := range map[string]string{"clone": steps[0], "archive": steps[1]} {
		t.Run(name, func(t *testing.T) {
			bin := t.TempDir()
			out := shell(t, emptyDir(t), fetch+steps[2], "KOLO="+checkout, "GOBIN="+bin, "PATH="+bin+":"+os.Getenv("PATH"), "CGO_CFLAGS=")
			assert.FileExists(t, filepath.Join(bin, "kolo"))
			assert.NotContains(t, out, "warning")
			for rank := range 4 {
				assert.Contains(t, out, fmt.Sprintf("rank %d of 4 has the sums [4 6]\n", rank))
			}
		})
	}
}

// snapshot commits the working tree to a new repository, so that it does not matter what the tree's own holds, if it has one.
func snapshot(t *testing.T) string {
	t.Helper()
	files(t, `\.go$|go\.(mod|sum)$`) // go test's cache sees only what this process reads
	tree, err := filepath.Abs("..")
	require.NoError(t, err)
	dir := t.TempDir()
	shell(t, dir, `git init -q
git --git-dir=.git --work-tree="$TREE" -c core.compression=0 add -A
git -c user.name=test -c user.email=test@example.com commit -qm snapshot`, "TREE="+tree)
	return dir
}

// emptyDir returns a directory with the same path each time, as Go's build cache goes by the path of the source.
func emptyDir(t *testing.T) string {
	t.Helper()
	parent := filepath.Join(os.TempDir(), fmt.Sprint("kolo-install-test-", os.Getuid()))
	require.NoError(t, os.MkdirAll(parent, 0o700))
	lock, err := os.Open(parent)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, lock.Close()) })
	var info unix.Stat_t
	require.NoError(t, unix.Lstat(parent, &info))
	require.EqualValues(t, os.Getuid(), info.Uid, "%s is another user's", parent)
	require.NoError(t, unix.Flock(int(lock.Fd()), unix.LOCK_EX))

	dir := filepath.Join(parent, "empty")
	require.NoError(t, os.RemoveAll(dir))
	require.NoError(t, os.Mkdir(dir, 0o700))
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	return dir
}

// shell runs a script without the user's git settings, and returns all that it printed.
// Modules come from the cache that building this test has filled, or else from the usual proxy.
func shell(t *testing.T, dir, script string, env ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir = dir
	inherited := slices.DeleteFunc(cmd.Environ(), func(v string) bool { return strings.HasPrefix(v, "GIT_") })
	cmd.Env = slices.Concat(inherited, []string{"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GOWORK=off", "GOSUMDB=off"}, env)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", script, out)
	return string(out)
}
