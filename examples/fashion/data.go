package main

import (
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/shapes"
	"github.com/gomlx/gomlx/pkg/core/tensors"
)

const (
	side    = 28
	pixels  = side * side
	classes = 10
)

// images is a labelled set, with one byte for each pixel.
type images struct{ pixels, labels []byte }

// load reads the set whose files' names start with prefix.
func load(dir, prefix string) (images, error) {
	set, err := read(filepath.Join(dir, prefix+"-images-idx3-ubyte.gz"), filepath.Join(dir, prefix+"-labels-idx1-ubyte.gz"))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return set, fmt.Errorf("%w; run `apt-get install dataset-fashion-mnist`, or give -data a directory with Fashion-MNIST's four .gz files", err)
	case err != nil:
		return set, fmt.Errorf("%w; run `apt-get install --reinstall dataset-fashion-mnist`, or give -data a directory with a sound copy", err)
	}
	return set, nil
}

func read(imagesPath, labelsPath string) (set images, err error) {
	if set.pixels, err = readIDX(imagesPath, side, side); err != nil {
		return set, err
	}
	if set.labels, err = readIDX(labelsPath); err != nil {
		return set, err
	}
	if n := len(set.pixels) / pixels; n != len(set.labels) {
		return set, fmt.Errorf("%s is damaged: it has %d labels for %d images", labelsPath, len(set.labels), n)
	}
	if label := slices.Max(set.labels); label >= classes {
		return set, fmt.Errorf("%s is damaged: it has the label %d", labelsPath, label)
	}
	return set, nil
}

// readIDX returns the bytes of a gzipped IDX file, whose items must have these dimensions.
func readIDX(path string, dimensions ...uint32) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // only read
	data, err := parseIDX(file, dimensions)
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return data, nil
}

func parseIDX(file io.Reader, dimensions []uint32) ([]byte, error) {
	r, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	header := make([]uint32, 2+len(dimensions)) // type and rank, count, dimensions
	if err := binary.Read(r, binary.BigEndian, header); err != nil {
		return nil, err
	}
	const unsignedBytes = 0x800
	if header[0] != unsignedBytes+uint32(1+len(dimensions)) || header[1] == 0 || !slices.Equal(header[2:], dimensions) {
		return nil, fmt.Errorf("its header is %d", header)
	}
	size := 1
	for _, n := range header[1:] {
		size *= int(n)
	}
	data, err := io.ReadAll(r) // to the end, where gzip checks its sum
	if err == nil && len(data) != size {
		err = fmt.Errorf("it holds %d bytes, and its header says %d", len(data), size)
	}
	return data, err
}

// batches is a train.Dataset over a set of images. It knows nothing of ranks.
type batches struct {
	set   images
	size  int
	order []int
	next  int
	x     *tensors.Tensor // the last batch's images, whose memory the next one takes
}

func (b *batches) Name() string { return "Fashion-MNIST" }

func (b *batches) Reset() { b.next = 0 }

// IsOwnershipTransferred tells the reader not to free a batch.
func (b *batches) IsOwnershipTransferred() bool { return false }

func (b *batches) Yield() (spec any, inputs, labels []*tensors.Tensor, err error) {
	rows := b.order[b.next:][:min(b.size, len(b.order)-b.next)]
	if len(rows) == 0 {
		return nil, nil, nil, io.EOF
	}
	b.next += len(rows)
	if b.x == nil || b.x.Size() != len(rows)*pixels {
		b.x = tensors.FromShape(shapes.Make(dtypes.Uint8, len(rows), pixels))
	}
	y := make([]int32, len(rows))
	err = tensors.MutableFlatData(b.x, func(data []uint8) {
		for i, row := range rows {
			copy(data[i*pixels:], b.set.pixels[row*pixels:][:pixels])
			y[i] = int32(b.set.labels[row])
		}
	})
	return nil, []*tensors.Tensor{b.x}, []*tensors.Tensor{tensors.FromFlatDataAndDimensions(y, len(rows), 1)}, err
}
