package api_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/internal/api"
)

func TestAPIMatchesItsRecord(t *testing.T) {
	if err := api.Check("../.."); err != nil {
		t.Fatal(err)
	}
}

// A small module, whose files are separated by "-- name".
const sample = `go.mod
module m

go 1.26
-- blank/blank.go
package blank
-- internal/in/in.go
package in
type Fault struct{ Rank int }
func Helper() {}
-- p/p.go
package p
import "m/internal/in"
const Limit = 8
var ErrBad error
type Number interface{ int | float32 }
func Sum[E Number](xs []E, each func(x E)) (total E) { return }
func Gone() {}
type Conn interface{ Close() error }
type Model interface{ Rank() int; sealed() }
type Config struct{ Size int; base }
type base struct{ Depth int }
func (base) Reset() {}
func (Config) Valid() bool { return true }
type config struct{}; type Option func(*config)
type Fault = in.Fault
`

// edit writes the sample module into dir, with pairs of old and new text replaced.
func edit(t *testing.T, dir string, pairs ...string) {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		require.Contains(t, sample, pairs[i])
	}
	for file := range strings.SplitSeq(strings.NewReplacer(pairs...).Replace(sample), "-- ") {
		name, text, _ := strings.Cut(file, "\n")
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	}
}

func recorded(t *testing.T) (dir string) {
	t.Helper()
	dir = t.TempDir()
	edit(t, dir)
	_, err := api.Record(dir)
	require.NoError(t, err)
	return dir
}

func record(t *testing.T, dir string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(dir, "api.txt"))
	require.NoError(t, err)
	return string(text)
}

func TestBreaksAreNamedAndCannotBeRecorded(t *testing.T) {
	breaks := []struct{ old, new, says string }{
		{"func Gone() {}", "", "- m/p.Gone func()\n"},
		{"package blank", "package main", "- m/blank package blank\n"},
		{"Limit = 8", "Limit = 9", "- m/p.Limit const untyped int = 8\n\t+ m/p.Limit const untyped int = 9\n"},
		{"ErrBad error", "ErrBad string", "- m/p.ErrBad var error\n"},
		{"int | float32", "int | float64", "- m/p.Number admits float32\n"},
		{"each func(x E)", "each ...func(x E)", "+ m/p.Sum func[T0 m/p.Number]([]T0, ...func(T0)) T0\n"},
		{"Close() error", "Close() error; Flush()", "- m/p.Conn type interface{Close}\n\t+ m/p.Conn type interface{Close, Flush}\n"},
		{"Rank() int; ", "", "- m/p.Model.Rank method func() int\n"},
		{"Size int;", "Size int; more []int;", "- m/p.Config comparable\n"},
		{"Depth int", "", "- m/p.Config.Depth field int\n"},
		{"func (base) Reset() {}", "", "- m/p.Config.Reset method func()\n"},
		{"(Config) Valid", "(*Config) Valid", "- m/p.Config.Valid method func() bool\n"},
		{"{ Rank int }", "{ Rank int64 }", "- m/p.Fault.Rank field int\n"},
	}
	dir := recorded(t)
	before := record(t, dir)
	var pairs []string
	for _, b := range breaks {
		pairs = append(pairs, b.old, b.new)
	}
	edit(t, dir, pairs...)

	err := api.Check(dir)
	require.ErrorContains(t, err, "removed or changed")
	for _, b := range breaks {
		assert.ErrorContains(t, err, b.says)
	}
	_, err = api.Record(dir)
	require.ErrorContains(t, err, "m/p.Gone")
	assert.Equal(t, before, record(t, dir))
}

func TestAdditionsFailUntilRecorded(t *testing.T) {
	dir := recorded(t)
	edit(t, dir, "sealed()", "sealed(); Size() int", "Size int;", "Size, Width int;", "float32", "float32 | bool",
		"func Gone() {}", "func Gone() {}\nfunc Fresh() {}")
	want := []string{"m/p.Config.Width field int", "m/p.Fresh func()", "m/p.Model.Size method func() int", "m/p.Number admits bool"}

	err := api.Check(dir)
	require.ErrorContains(t, err, "go run ./internal/api/record")
	require.ErrorContains(t, err, strings.Join(want, "\n\t+ "))
	added, err := api.Record(dir)
	require.NoError(t, err)
	assert.Equal(t, want, added)
	assert.NoError(t, api.Check(dir))
}

func TestWhatNoProgramSeesMayChange(t *testing.T) {
	dir := recorded(t)
	edit(t, dir, "[E Number](xs []E, each func(x E)) (total E)", "[N Number](ns []N, f func(N)) (sum N)",
		"config", "settings", "base", "core", "Helper", "Other")
	assert.NoError(t, api.Check(dir))
}
