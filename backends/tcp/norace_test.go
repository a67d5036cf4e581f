//go:build !race

package tcp_test

const race = false
