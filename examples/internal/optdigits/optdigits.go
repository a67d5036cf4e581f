// Package optdigits holds 1,797 handwritten digits for the examples.
//
// The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and
// C. Kaynak, from the UCI Machine Learning Repository, under CC BY 4.0.
package optdigits

import (
	"bytes"
	"compress/gzip"
	_ "embed"
	"encoding/csv"
	"fmt"
	"strconv"
)

// The shape of the data.
const (
	Pixels  = 8 * 8
	Classes = 10
)

//go:embed digits.csv.gz
var compressed []byte

// Row is one image and the digit that it shows.
type Row struct {
	Image [Pixels]float32 // from 0 for blank to 1 for full ink
	Digit int
}

// Load returns all rows, in the file's order.
func Load() ([]Row, error) {
	text, err := gzip.NewReader(bytes.NewReader(compressed))
	if err != nil {
		return nil, fmt.Errorf("digits.csv.gz: %w", err)
	}
	reader := csv.NewReader(text)
	reader.FieldsPerRecord = Pixels + 1
	records, err := reader.ReadAll()
	if err != nil {
		return nil, fmt.Errorf("digits.csv.gz: %w", err)
	}
	rows := make([]Row, len(records))
	for i, record := range records {
		for j, field := range record {
			x, err := strconv.Atoi(field)
			if err != nil {
				return nil, fmt.Errorf("digits.csv.gz: line %d: %w", i+1, err)
			}
			if j < Pixels {
				rows[i].Image[j] = float32(x) / 16
			} else {
				rows[i].Digit = x
			}
		}
	}
	return rows, nil
}

// Split holds out every fifth row, starting with the first, for testing.
func Split(rows []Row) (train, test []Row) {
	for i, row := range rows {
		if i%5 == 0 {
			test = append(test, row)
		} else {
			train = append(train, row)
		}
	}
	return train, test
}
