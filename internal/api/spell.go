package api

import (
	"fmt"
	"go/types"
	"iter"
	"strings"
)

// hidden stands for a type that users cannot name, and that may therefore be renamed or moved.
const hidden = "_"

func short(pkg *types.Package) string {
	return strings.TrimPrefix(pkg.Path(), "github.com/kolo-go/kolo/")
}

// spell writes a type without what no program can depend on: aliases, and the
// names of parameters, results and type parameters.
func spell(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Basic:
		return types.Typ[t.Kind()].String()
	case *types.TypeParam:
		return fmt.Sprintf("T%d", t.Index())
	case *types.Pointer:
		return "*" + spell(t.Elem())
	case *types.Slice:
		return "[]" + spell(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), spell(t.Elem()))
	case *types.Map:
		return "map[" + spell(t.Key()) + "]" + spell(t.Elem())
	case *types.Named:
		return spellNamed(t)
	case *types.Signature:
		return spellFunc(t)
	case *types.Interface:
		if t.Empty() {
			return "any"
		}
	}
	return types.TypeString(t, short)
}

func spellNamed(t *types.Named) string {
	obj := t.Obj()
	if obj.Pkg() == nil {
		return obj.Name()
	}
	if !obj.Exported() || private(obj.Pkg().Path()) {
		return hidden
	}
	return short(obj.Pkg()) + "." + obj.Name() + bracket(each(t.TypeArgs().Types(), spell))
}

func spellFunc(t *types.Signature) string {
	typeOf := func(v *types.Var) string { return spell(v.Type()) }
	in, out := each(t.Params().Variables(), typeOf), each(t.Results().Variables(), typeOf)
	if t.Variadic() {
		in[len(in)-1] = "..." + strings.TrimPrefix(in[len(in)-1], "[]")
	}
	results := strings.Join(out, ", ")
	if len(out) > 1 {
		results = "(" + results + ")"
	}
	return strings.TrimSpace("func" + spellParams(t.TypeParams()) + "(" + strings.Join(in, ", ") + ") " + results)
}

func spellParams(params *types.TypeParamList) string {
	return bracket(each(params.TypeParams(), func(p *types.TypeParam) string { return spell(p) + " " + spell(p.Constraint()) }))
}

func bracket(words []string) string {
	if len(words) == 0 {
		return ""
	}
	return "[" + strings.Join(words, ", ") + "]"
}

func each[T any](items iter.Seq[T], f func(T) string) (words []string) {
	for item := range items {
		words = append(words, f(item))
	}
	return words
}
