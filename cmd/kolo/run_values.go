package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// valueKind is what a flag takes.
type valueKind struct {
	placeholder string
	clean       func(text string) (string, error) // checks a value, and gives its one spelling
	dashed      bool                              // it may look like a flag
	joined      bool                              // a repeat adds to it, after a comma
	pair        bool                              // it is two words
}

// A switch has one of these values, as its variable has.
const switchOn, switchOff = "1", "0"

var (
	logLevels = []string{"TRACE", "DEBUG", "INFO", "WARNING", "ERROR", "FATAL"}

	anyCount = wholeNumber(0, math.MaxInt32)

	rankCount = &valueKind{placeholder: "N", clean: func(text string) (string, error) {
		if strings.EqualFold(text, "gpu") {
			return "gpu", nil
		}
		n, err := strconv.Atoi(strings.TrimSpace(text))
		if err != nil {
			return "", errors.New("want a number or gpu")
		}
		return strconv.Itoa(n), nil
	}}

	period = &valueKind{placeholder: "TIME", clean: func(text string) (string, error) {
		if d, err := time.ParseDuration(text); err != nil || d < 0 {
			return "", errors.New("want a duration with a unit, such as 30s or 2m")
		}
		return text, nil
	}}

	secondsRange = &valueKind{placeholder: "MIN MAX", pair: true, clean: func(text string) (string, error) {
		first, second, _ := strings.Cut(strings.Replace(text, ",", " ", 1), " ")
		least, err1 := amount("", 0.001).clean(first)
		most, err2 := amount("", 0.001).clean(second)
		if err1 != nil || err2 != nil || seconds(least) > seconds(most) {
			return "", errors.New("want two numbers of seconds above 0, the smaller first")
		}
		return least + " " + most, nil
	}}

	logLevel = &valueKind{placeholder: "LEVEL", clean: func(text string) (string, error) {
		if text = strings.ToUpper(strings.TrimSpace(text)); text == "WARN" {
			text = "WARNING"
		}
		if !slices.Contains(logLevels, text) {
			return "", errors.New("want one of " + strings.Join(logLevels, ", "))
		}
		return text, nil
	}}

	interfaceList = &valueKind{placeholder: "LIST", joined: true, clean: func(text string) (string, error) {
		names := strings.FieldsFunc(text, func(c rune) bool { return c == ',' || unicode.IsSpace(c) })
		if len(names) == 0 {
			return "", errors.New("want names with commas between")
		}
		return strings.Join(names, ","), nil
	}}

	anyWords = &valueKind{placeholder: "ARGS", dashed: true, clean: func(text string) (string, error) {
		_, err := splitWords(text)
		return text, err
	}}

	someWords = &valueKind{placeholder: "COMMAND", clean: func(text string) (string, error) {
		words, err := splitWords(text)
		if err == nil && (len(words) == 0 || words[0] == "") {
			err = errors.New("want a command")
		}
		return text, err
	}}
)

func someText(placeholder string) *valueKind {
	return &valueKind{placeholder: placeholder, clean: func(text string) (string, error) {
		if strings.TrimSpace(text) == "" {
			return "", errors.New("it needs a " + strings.ToLower(placeholder))
		}
		return text, nil
	}}
}

func wholeNumber(least, most int) *valueKind {
	return &valueKind{placeholder: "N", clean: func(text string) (string, error) {
		n, err := strconv.Atoi(strings.TrimSpace(text))
		if err != nil || n < least || n > most {
			return "", fmt.Errorf("want a whole number from %d to %d", least, most)
		}
		return strconv.Itoa(n), nil
	}}
}

func amount(placeholder string, least float64) *valueKind {
	const most = 1e9 // as many seconds fit a Duration
	return &valueKind{placeholder: placeholder, clean: func(text string) (string, error) {
		x, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
		if err != nil || math.IsNaN(x) || x < least || x > most {
			return "", fmt.Errorf("want a number from %v to %.0f", least, most)
		}
		return strconv.FormatFloat(math.Abs(x), 'f', -1, 64), nil
	}}
}

// cleanSwitch reads the truth values of YAML 1.1, as horovodrun does.
func cleanSwitch(text string, opposite bool) (string, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	truth := slices.Contains([]string{"1", "true", "on", "yes"}, text)
	if !truth && !slices.Contains([]string{"0", "false", "off", "no"}, text) {
		return "", errors.New("want true or false")
	}
	if truth == opposite {
		return switchOff, nil
	}
	return switchOn, nil
}

// splitWords splits text as a shell does, with quotes and backslashes, but expands nothing.
func splitWords(text string) ([]string, error) {
	var (
		words []string
		word  []byte
		begun bool
		quote byte
	)
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case quote != 0 && c == quote:
			quote = 0
		case quote == 0 && (c == '\'' || c == '"'):
			quote, begun = c, true
		case quote == 0 && strings.IndexByte(" \t\r\n", c) >= 0:
			if begun {
				words, word, begun = append(words, string(word)), nil, false
			}
		case c == '\\' && i+1 < len(text) && (quote == 0 || quote == '"' && strings.IndexByte("\"\\$`\n", text[i+1]) >= 0):
			if i++; text[i] != '\n' {
				word, begun = append(word, text[i]), true
			}
		default:
			word, begun = append(word, c), true
		}
	}
	if quote != 0 {
		return nil, fmt.Errorf("a %c is not closed", quote)
	}
	if begun {
		words = append(words, string(word))
	}
	return words, nil
}

// flagValues holds clean values by their flag's id. A flag that was not given is absent.
type flagValues map[string]string

func (v flagValues) has(id string) bool { _, ok := v[id]; return ok }
func (v flagValues) on(id string) bool  { return v[id] == switchOn }

func (v flagValues) whole(id string) int {
	n, _ := strconv.Atoi(v[id])
	return n
}

func (v flagValues) words(id string) []string {
	words, _ := splitWords(v[id])
	return words
}

// duration reads a period, or an amount of seconds.
func (v flagValues) duration(id string) time.Duration {
	d, err := time.ParseDuration(v[id])
	if err != nil {
		return seconds(v[id])
	}
	return d
}

func seconds(clean string) time.Duration {
	d, _ := time.ParseDuration(clean + "s")
	return d
}
