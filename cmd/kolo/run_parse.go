package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unicode"
)

// flagName is one way to name a flag, on the command line or in the config file.
type flagName struct {
	text     string
	flag     *runFlag
	opposite bool
}

func flagNames() (names []flagName) {
	for _, f := range runFlags {
		for _, text := range strings.Fields(f.names) {
			names = append(names, flagName{text, f, false})
		}
		for _, text := range strings.Fields(f.opposites) {
			names = append(names, flagName{text, f, true})
		}
	}
	return names
}

func (n flagName) clean(text string) (value string, err error) {
	switch {
	case strings.ContainsRune(text, 0):
		err = errors.New("it holds a zero byte")
	case n.flag.value == nil:
		value, err = cleanSwitch(text, n.opposite)
	default:
		value, err = n.flag.value.clean(text)
	}
	if err != nil {
		return "", fmt.Errorf("invalid value %.80q for %s: %w", text, n.text, err)
	}
	return value, nil
}

// parseRunArgs returns the flags, and the command as typed. It follows Python's
// argparse, which horovodrun uses: package cli knows no prefixes or attached values.
func parseRunArgs(args []string) (values flagValues, command []string, err error) {
	values = flagValues{}
	earlier := map[*runFlag]flagName{}
	for len(args) > 0 && len(args[0]) > 1 && args[0][0] == '-' {
		word := args[0]
		if args = args[1:]; word == "--" {
			break
		}
		name, text, attached, err := findFlag(word)
		if err != nil {
			return nil, nil, err
		}
		kind, id := name.flag.value, name.flag.id()
		switch {
		case attached:
		case kind == nil:
			text = switchOn
		case len(args) == 0 || !kind.dashed && looksLikeFlag(args[0]):
			return nil, nil, fmt.Errorf("%s needs a value: %s", name.text, kind.placeholder)
		default:
			text, args = args[0], args[1:]
		}
		if kind != nil && kind.pair && len(args) > 0 && !strings.ContainsAny(text, " ,") {
			text, args = text+" "+args[0], args[1:]
		}
		value, err := name.clean(text)
		if err != nil {
			return nil, nil, err
		}
		if first, repeated := earlier[name.flag]; repeated && first.opposite != name.opposite {
			return nil, nil, fmt.Errorf("%s cannot go with %s", name.text, first.text)
		} else if repeated && kind != nil && kind.joined {
			value = values[id] + "," + value
		}
		values[id], earlier[name.flag] = value, name
	}
	return values, args, nil
}

func looksLikeFlag(word string) bool {
	return len(word) > 1 && word[0] == '-' && (word[1] == '-' || unicode.IsLetter(rune(word[1])))
}

// findFlag resolves a whole name or a prefix, after one dash or two, and gives any value in the same word.
func findFlag(word string) (name flagName, value string, attached bool, err error) {
	typed, value, attached := strings.Cut(word, "=")
	bare := strings.ReplaceAll(strings.TrimPrefix(typed[1:], "-"), "_", "-") // torchrun has --node_rank too
	var all, candidates []string
	for _, n := range flagNames() {
		known := strings.TrimLeft(n.text, "-")
		switch {
		case known == bare:
			return n, value, attached, nil
		case bare != "" && strings.HasPrefix(known, bare) && (n.flag != name.flag || n.opposite != name.opposite):
			name, candidates = n, append(candidates, n.text)
		}
		all = append(all, n.text)
	}
	switch {
	case len(candidates) == 1:
		return name, value, attached, nil
	case len(candidates) > 1:
		return name, "", false, fmt.Errorf("%s is ambiguous: it may be %s", typed, strings.Join(candidates, ", "))
	}
	if len(typed) > 2 && hasValueAttached(word) {
		name, _, _, err = findFlag(word[:2])
		return name, word[2:], true, err
	}
	return name, "", false, fmt.Errorf("there is no flag %.80s%s", typed, didYouMean(typed, all))
}

// hasValueAttached tells -Ha:2, -p22 and -ikey from mistakes such as -Hostfile, -ppn and -iface.
func hasValueAttached(word string) bool {
	switch value := word[2:]; word[1] {
	case 'H':
		name, _, _ := strings.Cut(value, "=")
		return !slices.Contains([]string{"ost", "osts", "ostfile"}, name)
	case 'p':
		return unicode.IsDigit(rune(value[0]))
	case 'i':
		_, err := os.Stat(value)
		return err == nil || strings.Contains(value, "/")
	}
	return false
}

// didYouMean suggests the known word that is closest to a mistyped one, if any is close.
func didYouMean(typed string, known []string) string {
	fold := func(word string) string { return strings.ToLower(strings.TrimLeft(word, "-")) }
	if typed = fold(typed); len(typed) > 80 {
		return ""
	}
	distance := func(word string) int { return editDistance(typed, fold(word)) }
	closest := slices.MinFunc(known, func(a, b string) int { return distance(a) - distance(b) })
	if distance(closest) > min(1+len(typed)/4, 4, len(typed)-1) {
		return ""
	}
	return "; did you mean " + closest + "?"
}

// editDistance counts the bytes to add, remove or replace that turn a into b.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
