package checkpoint_test

import (
	"flag"
	"math"
	"math/big"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/x448/float16"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/checkpoint"
)

// The stored checkpoint was written by the first release of its format. If a test
// of it fails, users' checkpoints no longer load: mend the code, never the files.
const stored = "testdata/format1"

var writeStored = flag.String("write-stored", "", "save the pinned values to this `directory`, for a new format")

// The names of these three, and of this package, are in the stored checkpoint.
type (
	registered struct{ N int16 }
	stamped    struct {
		time.Time
		Note string
	}
	base struct{ Inherited uint8 }
)

func init() { distributed.RegisterObject[registered]() }

type chain struct {
	N    int8
	Next *chain
}

type everything struct {
	base
	_          struct{}
	Yes, No    bool
	Int        int
	Int8       int8
	Int16      int16
	Int32      int32
	Int64      int64
	Uint       uint
	Uint8      uint8
	Uint16     uint16
	Uint32     uint32
	Uint64     uint64
	Uintptr    uintptr
	Float32    float32
	Float64    float64
	Complex64  complex64
	Complex128 complex128
	Half       float16.Float16
	Brain      distributed.BFloat16
	Text, Long string
	Numbers    [3]int16
	Texts      [2]string
	Slices     [][]float32
	Maps       []map[string]int32
	Keys       map[[2]int8]bool
	Pointers   []*int
	Chain      *chain
	Binary     time.Time
	Gob        *big.Int
	Empty      []struct{}
	Dynamic    []any
}

type oddities struct {
	Floats  [3]float64
	Stamped stamped
}

func pinnedGlobal() everything {
	return everything{
		base: base{7}, Yes: true,
		Int: -1 << 40, Int8: -8, Int16: -1600, Int32: -320000, Int64: math.MinInt64,
		Uint: 1 << 41, Uint8: 200, Uint16: 60000, Uint32: 4e9, Uint64: math.MaxUint64 - 1, Uintptr: 0xabc,
		Float32: 1.5, Float64: -math.Pi, Complex64: 1 - 2i, Complex128: 3 + 4i,
		Half: float16.Fromfloat32(0.25), Brain: distributed.NewBFloat16(-3),
		Text: "коло\x00\xff", Long: strings.Repeat("x", 130),
		Numbers: [3]int16{1, -2, 3}, Texts: [2]string{"", "b"},
		Slices:   [][]float32{nil, {}, {1, 2}},
		Maps:     []map[string]int32{nil, {}, {"b": 1, "aa": 2, "a": 3}},
		Keys:     map[[2]int8]bool{{1, 2}: true, {-1, 0}: false},
		Pointers: []*int{nil, new(0), new(5)},
		Chain:    &chain{1, &chain{2, nil}},
		Binary:   time.Date(2020, 2, 29, 1, 2, 3, 4, time.UTC), Gob: new(big.Int).Lsh(big.NewInt(-3), 70),
		Empty: make([]struct{}, 2),
		Dynamic: []any{
			nil, registered{-9}, true, []bool{false, true}, "s", []string{"t"},
			1, []int{2}, int8(3), []int8{4}, int16(5), []int16{6}, int32(7), []int32{8}, int64(9), []int64{10},
			uint(11), []uint{12}, uint8(13), []uint8{14}, uint16(15), []uint16{16}, uint32(17), []uint32{18},
			uint64(19), []uint64{20}, uintptr(21), []uintptr{22}, float32(23), []float32{24}, 25.0, []float64{26},
			complex64(27i), []complex64{28}, 29i, []complex128{30}, []any{31}, map[string]any{"k": 32},
		},
	}
}

func pinnedLocal(rank int) oddities {
	return oddities{
		[3]float64{math.Copysign(0, -1), math.Float64frombits(0x7ff8_0000_0000_0100 + uint64(rank)), math.Inf(1)},
		stamped{time.Unix(int64(rank), 0).UTC(), "note"},
	}
}

func TestStoredFormat1Loads(t *testing.T) {
	on(t, 2, func(r rank) {
		_, got, err := checkpoint.Open[everything, oddities](r.ctx, r.m, stored)
		require.NoError(t, err)
		require.True(t, got.Found)
		assert.Equal(t, 42, got.Step)
		assert.Equal(t, 2, got.WorldSize)
		assert.Empty(t, got.Skipped)
		assert.Equal(t, pinnedGlobal(), got.Global)
		want := pinnedLocal(r.me)
		assert.Equal(t, want.Stamped, got.Local.Stamped)
		for i, f := range want.Floats {
			assert.Equal(t, math.Float64bits(f), math.Float64bits(got.Local.Floats[i]))
		}
	})
}

func TestSaveWritesFormat1(t *testing.T) {
	dir := *writeStored
	if dir == "" {
		dir = t.TempDir()
	}
	on(t, 2, func(r rank) {
		s, _, err := checkpoint.Open[everything, oddities](r.ctx, r.m, dir)
		require.NoError(t, err)
		require.NoError(t, s.Save(r.ctx, 42, pinnedGlobal(), pinnedLocal(r.me)))
	})
	want, got := pathOf(t, stored, 42), pathOf(t, dir, 42)
	require.Equal(t, names(t, want), names(t, got))
	for _, name := range names(t, want) {
		a, err := os.ReadFile(filepath.Join(want, name))
		require.NoError(t, err)
		b, err := os.ReadFile(filepath.Join(got, name))
		require.NoError(t, err)
		if name == "manifest" {
			serial := func(path string) string { return strings.TrimLeft(strings.Split(filepath.Base(path), "-")[1], "0") }
			b = reseal(b, serial(got), serial(want))
		}
		assert.Equal(t, a, b, name)
	}
}
