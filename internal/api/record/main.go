// Record adds new exported names to each module's api.txt, and prints them. It
// never drops a line. Run it at the top of the repository:
//
//	go run ./internal/api/record
package main

import (
	"fmt"
	"os"

	"github.com/kolo-go/kolo/internal/api"
)

// modules are those with public packages. Each has a test that calls api.Check.
var modules = []string{".", "compat/gomlx"}

func main() {
	for _, dir := range modules {
		if _, err := os.Stat(dir); err != nil {
			fail(fmt.Errorf("run this at the top of the repository: %w", err))
		}
	}
	for _, dir := range modules {
		added, err := api.Record(dir)
		if err != nil {
			fail(err)
		}
		for _, line := range added {
			fmt.Println("+", line)
		}
	}
}

func fail(err error) {
	fmt.Fprintln(os.Stderr, "record:", err)
	os.Exit(1)
}
