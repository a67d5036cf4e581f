// Package codec turns Go values into bytes and back. A value arrives whole or
// not at all: whatever the format cannot hold is an error that names its path.
//
// # Format
//
// The bytes do not describe their type, so both sides must use the same one;
// [Fingerprint] lets them check. A count is an unsigned varint. Checkpoints store
// both the bytes and fingerprints, so neither may ever change.
//
//	bool       one byte, 0 or 1
//	number     its bytes in memory, in the host's order, so -0 and NaNs are exact
//	string     a count, then that many bytes
//	array      its elements
//	struct     its fields, in order
//	pointer    0 for nil, or 1 and the target
//	slice      the count 0 for nil, or the length plus 1 and the elements
//	map        as a slice of keys and values, sorted by their bytes
//	marshaler  a count, then that many bytes from the type's own method
//	interface  a count, then the value: 0 for nil; 1, a name and 8 bytes of
//	           fingerprint for a registered type; or 2 and up for a built-in type
//
// A marshaler is a type that declares MarshalBinary and UnmarshalBinary, or else
// GobEncode and GobDecode, the second on a pointer receiver. Methods promoted
// from an embedded field do not count, as they would drop the other fields.
//
// An interface may hold a bool, number or string of a built-in type, a slice of
// those, []any, map[string]any, or a type given to [Register].
//
// # Limits
//
// Unexported fields, funcs, channels, unsafe pointers, cycles and nesting beyond
// 100,000 levels are errors. Fields of size zero and embedded structs may be
// unexported. A target that several pointers share arrives as several copies.
// Decoding allocates in proportion to its input, whatever that holds.
package codec

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// maxDepth keeps both directions far from the limit of a goroutine's stack.
const maxDepth = 100_000

var errTooDeep = fmt.Errorf("the value is nested more than %d levels deep", maxDepth)

// Marshal encodes v. Equal values give equal bytes.
func Marshal[T any](v T) ([]byte, error) {
	p, err := planOf(reflect.TypeFor[T]())
	var e encoder
	if err == nil {
		err = e.value(p, reflect.ValueOf(&v).Elem())
	}
	if err != nil {
		return nil, failure[T]("encode", err)
	}
	return e.buf, nil
}

// Unmarshal decodes all of b into a fresh value that shares no memory with b.
// On an error it returns the zero value.
func Unmarshal[T any](b []byte) (T, error) {
	var v, zero T
	p, err := planOf(reflect.TypeFor[T]())
	d := decoder{rest: b, unclaimed: len(b)}
	if err == nil {
		err = d.value(p, reflect.ValueOf(&v).Elem())
	}
	if err == nil && len(d.rest) > 0 {
		err = fmt.Errorf("%d bytes are left over", len(d.rest))
	}
	if err != nil {
		return zero, failure[T]("decode", err)
	}
	return v, nil
}

// Check says why no value of type T can travel. If it returns nil, a value may
// still fail for what it holds: a cycle, an unregistered type or a marshaler's error.
func Check[T any]() error {
	if _, err := planOf(reflect.TypeFor[T]()); err != nil {
		return failure[T]("encode", err)
	}
	return nil
}

func failure[T any](verb string, err error) error {
	return fmt.Errorf("cannot %s %v: %w", verb, reflect.TypeFor[T](), err)
}

// pathError is an error inside a value, with the steps to it from the inside out.
type pathError struct {
	steps []string
	err   error
}

// under adds an outer step, such as ".Name" or "[3]", to err's path.
func under(step string, err error) error {
	p, ok := err.(*pathError) //nolint:errorlint // a wrapped path belongs to a marshaler's own call
	if !ok {
		p = &pathError{err: err}
	}
	p.steps = append(p.steps, step)
	return p
}

func (e *pathError) Error() string {
	const ends = 8 // steps shown at each end of a long path
	steps := slices.Clone(e.steps)
	slices.Reverse(steps)
	if len(steps) > 2*ends {
		steps = slices.Replace(steps, ends, len(steps)-ends, " ... ")
	}
	return "at " + strings.Join(steps, "") + ": " + e.err.Error()
}

func (e *pathError) Unwrap() error { return e.err }
