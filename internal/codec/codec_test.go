package codec

import (
	"errors"
	"math"
	"math/big"
	"net/netip"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func roundTrip[T any](t require.TestingT, v T) T {
	b, err := Marshal(v)
	require.NoError(t, err)
	got, err := Unmarshal[T](b)
	require.NoError(t, err)
	return got
}

func arrives[T any](t *testing.T, v T) {
	t.Helper()
	require.NoError(t, Check[T]())
	require.Equal(t, v, roundTrip(t, v))
}

func refused[T any](t *testing.T, v T, words string) {
	t.Helper()
	_, err := Marshal(v)
	require.ErrorContains(t, err, words)
}

type record struct {
	B      bool
	I      int
	I8     int8
	U      uint64
	F      float32
	S      string
	Bytes  []byte
	Flags  []bool
	Grid   [2][3]int16
	Words  [2]string
	Ptr    **int
	Rows   [][]float64
	Index  map[string][]uint16
	Points map[[2]int8]*point
}

type point struct{ X, Y int32 }

type node struct {
	Next *node
	Kids []node
}

func init() {
	Register[point]()
	Register[*point]()
	Register[time.Duration]()
}

func TestRandomValuesArriveWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v := rapid.Make[record]().Draw(t, "v")
		require.Equal(t, v, roundTrip(t, v))
	})
}

func TestWhatGobLoses(t *testing.T) {
	arrives(t, struct{ P *int }{new(0)})
	arrives(t, [][]int{nil, {}, {0}})
	arrives(t, []map[int]int{nil, {}, {0: 0}})
	arrives(t, []*point{nil, {}})
	arrives(t, (*point)(nil))
	arrives(t, "\xff\x00")
	arrives(t, struct{}{})
	arrives(t, map[struct{}]struct{}{{}: {}})
	arrives(t, complex(float32(1), -2))
	require.Len(t, roundTrip(t, make([]struct{}, 1<<40)), 1<<40)
	for _, bits := range []uint32{0x80000000, 0x7f800001, 0xffc12345} {
		got := roundTrip(t, map[int]any{0: math.Float32frombits(bits)})
		require.Equal(t, bits, math.Float32bits(got[0].(float32)))
	}
	require.Len(t, roundTrip(t, map[float64]int{math.NaN(): 1, math.NaN(): 2}), 2)
}

func TestFormat(t *testing.T) {
	b, err := Marshal(struct {
		A bool
		B []uint16
		C map[string]*int8
		D any
	}{true, []uint16{0x0102}, map[string]*int8{"b": nil, "a": new(int8(-1))}, "x"})
	require.NoError(t, err)
	require.Equal(t, []byte{1, 2, 2, 1, 3, 1, 'a', 1, 0xff, 1, 'b', 0, 4, 1, 'x'}, b)
}

func TestMapsEncodeInOneOrder(t *testing.T) {
	m := map[int]map[int]bool{}
	for i := range 50 {
		m[i] = map[int]bool{i: true, -i: false, 99: true}
	}
	first, err := Marshal(m)
	require.NoError(t, err)
	again, err := Marshal(roundTrip(t, m))
	require.NoError(t, err)
	require.Equal(t, first, again)
	arrives(t, m)
}

func TestInterfaces(t *testing.T) {
	arrives[any](t, nil)
	arrives[any](t, map[string]any{
		"list": []any{1, int8(2), "s", nil, []float32{1}, []string{}, []byte(nil)},
		"own":  []any{point{1, 2}, &point{3, 4}, (*point)(nil), time.Second},
	})
	arrives(t, map[any]int{1: 1, "1": 2, point{}: 3, nil: 4})
	refused(t, map[string]any{"k": []any{0, time.May}}, `at ["k"][1]: an interface holds the type "time.Month", which is not registered`)
	refused[any](t, errors.New("x"), ".(*errors.errorString).s: the field is unexported")

	b, err := Marshal[any](point{})
	require.NoError(t, err)
	_, err = Unmarshal[error](b)
	require.ErrorContains(t, err, "codec.point does not implement error")
	b[len("..codec.point")] ^= 1
	_, err = Unmarshal[any](b)
	require.ErrorContains(t, err, `"codec.point", which is not registered`)
}

func TestTypesWithOneNameAreNotConfused(t *testing.T) {
	type twin int
	Register[twin]()
	first := twin(1)
	{
		type twin int
		refused[any](t, twin(1), `"codec.twin"`)
		Register[twin]()
	}
	refused[any](t, first, "two registered types")
}

func TestTypesThatCannotTravel(t *testing.T) {
	type hidden struct{ Shown, secret int }
	type outer struct{ List []map[string]*hidden }
	_ = hidden{}.secret
	require.ErrorContains(t, Check[outer](), "cannot encode codec.outer: at .List[][].secret: the field is unexported")
	require.ErrorContains(t, Check[struct{ F func() }](), "at .F: a value of type func()")
	require.ErrorContains(t, Check[map[chan int]int](), "at [key]: a value of type chan int")
	require.ErrorContains(t, Check[unsafe.Pointer](), "unsafe.Pointer")
	refused(t, outer{}, ".secret")
	_, err := Unmarshal[outer]([]byte{0})
	require.ErrorContains(t, err, ".secret")

	arrives(t, struct {
		_ [0]func()
		point
		*node
	}{point: point{1, 2}, node: &node{}})
}

func TestCycles(t *testing.T) {
	n := &node{Kids: make([]node, 2)}
	n.Kids[1].Next = n
	refused(t, n, "at .Kids[1].Next: the value contains itself")
	m := map[string]any{}
	m["me"] = m
	refused(t, m, `at ["me"]: the value contains itself`)
	s := []any{nil}
	s[0] = s
	refused(t, s, "at [0]: the value contains itself")

	shared := &node{}
	arrives(t, []*node{shared, {Next: shared}, shared})
	s[0] = s[:0]
	arrives(t, s)
}

func TestDepth(t *testing.T) {
	list := func(n int) (head *node) {
		for range n {
			head = &node{Next: head}
		}
		return head
	}
	length := 0
	for n := roundTrip(t, list(maxDepth/2-1)); n != nil; n = n.Next {
		length++
	}
	require.Equal(t, maxDepth/2-1, length)
	_, err := Marshal(list(maxDepth / 2))
	require.ErrorIs(t, err, errTooDeep)
	require.Less(t, len(err.Error()), 300)
	_, err = Unmarshal[*node]([]byte(strings.Repeat("\x01", 4*maxDepth)))
	require.ErrorIs(t, err, errTooDeep)
}

// sealed can travel only through its methods.
type sealed struct{ s string }

var errSealed = errors.New("sealed")

func (s *sealed) MarshalBinary() ([]byte, error) {
	if s.s == "panic out" {
		panic("boom")
	}
	if s.s == "fail" {
		return nil, errSealed
	}
	return []byte(s.s), nil
}

func (s *sealed) UnmarshalBinary(b []byte) error {
	if s.s = string(b); s.s == "panic in" {
		panic("boom")
	}
	return nil
}

type (
	stamped struct {
		time.Time
		Note string
	}
	stampedByPointer struct {
		*sealed
		Note string
	}
	stampedGeneric[T any] struct {
		sealed
		Note T
	}
	stampedSecret struct {
		sealed
		note string
	}
	overriding struct {
		sealed
		note string
	}
	overridingGeneric[T any] struct {
		sealed
		note string
	}
	decodesACopy struct{ N int }
	inverted     uint8
	tiny         struct{} // its methods are inlined into wrappers
)

func (o overriding) MarshalBinary() ([]byte, error) { return []byte(o.s + "," + o.note), nil }
func (o *overriding) UnmarshalBinary(b []byte) error {
	o.s, o.note, _ = strings.Cut(string(b), ",")
	return nil
}

func (o overridingGeneric[T]) MarshalBinary() ([]byte, error) { return []byte(o.note), nil }
func (o *overridingGeneric[T]) UnmarshalBinary(b []byte) error {
	o.note = string(b)
	return nil
}

func (decodesACopy) MarshalBinary() ([]byte, error) { return nil, nil }
func (decodesACopy) UnmarshalBinary([]byte) error   { return nil }

func (tiny) MarshalBinary() ([]byte, error) { return nil, nil }
func (*tiny) UnmarshalBinary([]byte) error  { return nil }

func (i inverted) MarshalBinary() ([]byte, error) { return []byte{^byte(i)}, nil }
func (i *inverted) UnmarshalBinary(b []byte) error {
	*i = inverted(^b[0])
	return nil
}

func TestMarshalers(t *testing.T) {
	when := time.Date(2020, 1, 2, 3, 4, 5, 6, time.UTC)
	arrives(t, when)
	arrives(t, netip.MustParseAddr("::1"))
	arrives(t, []*big.Int{nil, new(big.Int).Lsh(big.NewInt(-3), 200)})
	arrives(t, map[sealed]sealed{{"k"}: {"v"}, {"l"}: {}})
	arrives(t, decodesACopy{7})

	b, err := Marshal([]inverted{1})
	require.NoError(t, err)
	require.Equal(t, []byte{2, 1, 0xfe}, b, "a number with methods is not copied in bulk")

	_, err = Marshal([]sealed{{"fail"}})
	require.ErrorIs(t, err, errSealed)
	refused(t, []sealed{{"panic out"}}, "at [0]: a method of *codec.sealed panicked: boom")
	_, err = Unmarshal[sealed]([]byte("\x08panic in"))
	require.ErrorContains(t, err, "panicked: boom")
}

func TestPromotedMarshalersDropNothing(t *testing.T) {
	arrives(t, stamped{time.Unix(5, 0).UTC(), "note"})
	arrives(t, stampedByPointer{&sealed{"s"}, "note"})
	arrives(t, stampedByPointer{nil, "note"})
	arrives(t, stampedGeneric[int]{sealed{"s"}, 3})
	arrives(t, struct {
		stamped
		N int
	}{stamped{Note: "note"}, 3})
	arrives(t, struct {
		tiny
		N int
	}{N: 3})
	refused(t, stampedSecret{sealed{"s"}, "x"}, ".note: the field is unexported")
	arrives(t, overriding{sealed{"s"}, "note"})
	arrives(t, overridingGeneric[int]{sealed{}, "note"})
}

func TestFingerprint(t *testing.T) {
	type named int
	sums := []uint64{
		Fingerprint[int](), Fingerprint[int64](), Fingerprint[named](), Fingerprint[*int](), Fingerprint[[]int](),
		Fingerprint[[1]int](), Fingerprint[[2]int](), Fingerprint[map[int]string](), Fingerprint[map[string]int](),
		Fingerprint[struct{ A int }](), Fingerprint[struct{ B int }](), Fingerprint[any](), Fingerprint[error](),
		Fingerprint[node](), Fingerprint[point](), Fingerprint[time.Time](), Fingerprint[func()](),
	}
	{
		type point struct{ X, Y float32 }
		sums = append(sums, Fingerprint[point]())
	}
	seen := map[uint64]bool{}
	for i, sum := range sums {
		require.False(t, seen[sum], "type %d", i)
		seen[sum] = true
	}
	require.Equal(t, uint64(0x9f04bd08d8afb6a3), Fingerprint[node](), "every process must get this")
}
