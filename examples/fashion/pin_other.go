//go:build !linux

package main

import "errors"

func pin() (int, error) { return 0, errors.New("-scaling needs Linux, to pin each rank to a core") }
