package api

import (
	"bytes"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// load returns the public packages of the module in dir, from the compiler's export data.
func load(dir string) ([]*types.Package, error) {
	if err := visit(dir); err != nil {
		return nil, err
	}
	paths, err := list(dir, "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "-find", "./...")
	if err != nil {
		return nil, err
	}
	paths = slices.DeleteFunc(paths, func(path string) bool { return path == "" || private(path) })
	if len(paths) == 0 {
		return nil, fmt.Errorf("%s has no public package", dir)
	}
	exports, err := list(dir, append([]string{"-f", "{{.ImportPath}} {{.Export}}", "-export"}, paths...)...)
	if err != nil {
		return nil, err
	}
	files := map[string]string{}
	for _, line := range exports {
		path, file, _ := strings.Cut(line, " ")
		files[path] = file
	}
	imports := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(files[path]) })
	packages := make([]*types.Package, len(paths))
	for i, path := range paths {
		if packages[i], err = imports.Import(path); err != nil {
			return nil, err
		}
	}
	return packages, nil
}

// private reports whether a package is outside the promise.
func private(path string) bool {
	return slices.ContainsFunc(strings.Split(path, "/"), func(part string) bool {
		return part == "internal" || part == "examples" || part == "bench"
	})
}

// visit reads every directory of the module. The cache of go test does not see
// what go list reads, and would otherwise repeat a pass after an edit.
func visit(dir string) error {
	return filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() && path != dir && strings.HasPrefix(d.Name(), ".") {
			return fs.SkipDir
		}
		return err
	})
}

func list(dir string, args ...string) ([]string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command("go", append([]string{"list"}, args...)...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go list in %s: %w\n%s", dir, err, &stderr)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n"), nil
}
