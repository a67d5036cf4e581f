//go:build race

package nccl_test

const race = true
