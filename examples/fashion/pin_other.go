//go:build !linux

package main

import "errors"

func pin() error { return errors.New("-scaling needs Linux, to pin each rank to a core") }
