//go:build race

package recovery

const race = true
