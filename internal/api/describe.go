package api

import (
	"fmt"
	"go/types"
	"strings"
)

// lines holds what a package promises. Each starts with the name that it is about.
type lines []string

func (l *lines) add(name, format string, args ...any) {
	*l = append(*l, name+" "+fmt.Sprintf(format, args...))
}

func describe(pkg *types.Package) []string {
	var l lines
	l.add(short(pkg), "package %s", pkg.Name())
	for _, id := range pkg.Scope().Names() {
		obj, name := pkg.Scope().Lookup(id), short(pkg)+"."+id
		if !obj.Exported() {
			continue
		}
		switch obj := obj.(type) {
		case *types.Const:
			l.add(name, "const %s = %s", spell(obj.Type()), obj.Val().ExactString())
		case *types.Var:
			l.add(name, "var %s", spell(obj.Type()))
		case *types.Func:
			l.add(name, "%s", spell(obj.Type()))
		case *types.TypeName:
			l.typeName(name, obj.Type())
		}
	}
	return l
}

func (l *lines) typeName(name string, t types.Type) {
	var params string
	if generic, ok := t.(interface{ TypeParams() *types.TypeParamList }); ok {
		params = spellParams(generic.TypeParams())
	}
	if _, ok := t.(*types.Alias); ok {
		l.add(name, "type%s = %s", params, spell(t))
		// A hidden type's members are recorded nowhere else.
		if t = types.Unalias(t); spell(t) != hidden {
			return
		}
	}
	switch u := t.Underlying().(type) {
	case *types.Struct:
		l.add(name, "type%s struct", params)
		if types.Comparable(t) {
			l.add(name, "comparable")
		}
		l.fields(name, u, map[*types.Struct]bool{})
	case *types.Interface:
		l.iface(name, params, u)
		return
	default:
		l.add(name, "type%s %s", params, spell(u))
	}
	l.methods(name, t)
}

// fields includes those that an unexported embedded struct promotes.
func (l *lines) fields(name string, s *types.Struct, seen map[*types.Struct]bool) {
	seen[s] = true
	for f := range s.Fields() {
		switch {
		case f.Exported() && f.Embedded():
			l.add(name+"."+f.Name(), "embedded %s", spell(f.Type()))
		case f.Exported():
			l.add(name+"."+f.Name(), "field %s", spell(f.Type()))
		case f.Embedded():
			t := f.Type()
			if p, ok := t.(*types.Pointer); ok {
				t = p.Elem()
			}
			if inner, ok := t.Underlying().(*types.Struct); ok && !seen[inner] {
				l.fields(name, inner, seen)
			}
		}
	}
}

// methods leaves out those of an exported embedded field, whose own line promises them.
func (l *lines) methods(name string, t types.Type) {
	onValue := types.NewMethodSet(t)
	s, _ := t.Underlying().(*types.Struct)
	for m := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		f := m.Obj()
		if !f.Exported() || len(m.Index()) > 1 && s.Field(m.Index()[0]).Exported() {
			continue
		}
		kind := "method"
		if onValue.Lookup(f.Pkg(), f.Name()) == nil {
			kind = "pointer method"
		}
		l.add(name+"."+f.Name(), "%s %s", kind, spell(f.Type()))
	}
}

// iface names all the methods of an interface that users can implement in one
// line, so that a new one changes that line. A sealed interface may grow.
func (l *lines) iface(name, params string, t *types.Interface) {
	var methods []string
	for m := range t.Methods() {
		if m.Exported() {
			methods = append(methods, m.Name())
			l.add(name+"."+m.Name(), "method %s", spell(m.Type()))
		}
	}
	if len(methods) < t.NumMethods() {
		l.add(name, "type%s sealed interface", params)
	} else {
		l.add(name, "type%s interface{%s}", params, strings.Join(methods, ", "))
	}
	for embedded := range t.EmbeddedTypes() {
		if union, ok := embedded.(*types.Union); ok {
			for term := range union.Terms() {
				l.add(name, "admits %s", spell(types.NewUnion([]*types.Term{term})))
			}
		} else if i, ok := embedded.Underlying().(*types.Interface); !ok || !i.IsMethodSet() {
			l.add(name, "admits %s", spell(embedded))
		}
	}
}
