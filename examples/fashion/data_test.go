package main

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	imagesFile, labelsFile = "-images-idx3-ubyte.gz", "-labels-idx1-ubyte.gz"
	blanks                 = 12
)

// idx returns a gzipped IDX file of bytes.
func idx(t *testing.T, data []byte, dimensions ...uint32) []byte {
	t.Helper()
	var file bytes.Buffer
	w := gzip.NewWriter(&file)
	require.NoError(t, binary.Write(w, binary.BigEndian, append([]uint32{0x800 + uint32(len(dimensions))}, dimensions...)))
	_, err := w.Write(data)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return file.Bytes()
}

// blank returns a directory in which both sets are a few black images.
func blank(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	for _, set := range []string{"train", "t10k"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, set+imagesFile), idx(t, make([]byte, blanks*pixels), blanks, side, side), 0o600))
		require.NoError(t, os.WriteFile(filepath.Join(dir, set+labelsFile), idx(t, make([]byte, blanks), blanks), 0o600))
	}
	return dir
}

func TestBadDataSaysWhatToDo(t *testing.T) {
	_, err := load(t.TempDir(), "train")
	require.ErrorContains(t, err, "apt-get install dataset-fashion-mnist")

	sound := idx(t, make([]byte, blanks), blanks)
	for cause, labels := range map[string][]byte{
		"gzip: invalid header":    []byte("this is no gzip file"),
		"unexpected EOF":          sound[:len(sound)-4],
		"its header is":           idx(t, make([]byte, blanks), blanks, 1),
		"it holds 3 bytes":        idx(t, make([]byte, 3), blanks),
		"it has 3 labels for 12 ": idx(t, make([]byte, 3), 3),
		"it has the label 10":     idx(t, append(make([]byte, blanks-1), classes), blanks),
	} {
		dir := blank(t)
		require.NoError(t, os.WriteFile(filepath.Join(dir, "train"+labelsFile), labels, 0o600))
		_, err := load(dir, "train")
		assert.ErrorContains(t, err, labelsFile+" is damaged: "+cause)
		assert.ErrorContains(t, err, "--reinstall")
	}
}
