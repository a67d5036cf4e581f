package gomlx_test

import (
	"testing"

	"github.com/kolo-go/kolo/internal/api"
)

func TestAPIMatchesItsRecord(t *testing.T) {
	if err := api.Check("."); err != nil {
		t.Fatal(err)
	}
}
