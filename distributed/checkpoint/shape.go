package checkpoint

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/kolo-go/kolo/internal/codec"
)

// shapeOf describes all that decides how a T is encoded and what its parts mean.
// Unlike the codec's fingerprint it leaves out the names of types, so that a
// program can rename or move one, and keep an old one beside its successor.
func shapeOf[T any]() string {
	s := shaper{numbers: map[reflect.Type]int{}}
	return s.shape(reflect.TypeFor[T]())
}

type shaper struct {
	numbers    map[reflect.Type]int // of the types that are being described, or that lead to a cycle
	begun      int                  // descriptions
	references int
}

func (s *shaper) shape(t reflect.Type) string {
	if n, ok := s.numbers[t]; ok {
		s.references++
		return fmt.Sprint("@", n)
	}
	s.numbers[t] = s.begun
	s.begun++
	before := s.references
	text := s.describe(t)
	if s.references == before {
		delete(s.numbers, t)
	}
	return text
}

func (s *shaper) describe(t reflect.Type) string {
	if name := codec.SelfEncoding(t); name != "" {
		return fmt.Sprintf("%s(%v)", name, t)
	}
	switch t.Kind() {
	case reflect.Pointer:
		return "*" + s.shape(t.Elem())
	case reflect.Slice:
		return "[]" + s.shape(t.Elem())
	case reflect.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), s.shape(t.Elem()))
	case reflect.Map:
		return fmt.Sprintf("map[%s]%s", s.shape(t.Key()), s.shape(t.Elem()))
	case reflect.Struct:
		var fields []string
		for f := range t.Fields() {
			if f.IsExported() || f.Type.Size() > 0 {
				fields = append(fields, f.Name+" "+s.shape(f.Type))
			}
		}
		return "struct{" + strings.Join(fields, "; ") + "}"
	case reflect.Uint16:
		// The two half floats are both a uint16, and mean different numbers.
		if t.Name() == "Float16" || t.Name() == "BFloat16" {
			return strings.ToLower(t.Name())
		}
	}
	return t.Kind().String()
}
