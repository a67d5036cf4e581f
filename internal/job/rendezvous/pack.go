package rendezvous

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// longestRound bounds the peer infos of a round, together.
const longestRound = 64 << 20

// packed is a [Round] as it travels. Each rank gets every rank's peer info, and these
// are much alike, so they are compressed: once, for all the replies.
type packed struct {
	Generation uint64
	Length     int    // of the data, uncompressed
	Data       []byte // each peer info after its length
}

func pack(r Round) *packed {
	var plain []byte
	for _, info := range r.PeerInfo {
		plain = append(binary.AppendUvarint(plain, uint64(len(info))), info...)
	}
	var data bytes.Buffer
	w, _ := flate.NewWriter(&data, flate.BestSpeed) // the level is valid, and a Buffer does not fail
	_, _ = w.Write(plain)
	_ = w.Close()
	return &packed{r.Generation, len(plain), data.Bytes()}
}

// unpack returns the round, which must be of the given size.
func (p *packed) unpack(size int) (Round, error) {
	if p.Length < 0 || p.Length > longestRound {
		return Round{}, fmt.Errorf("the addresses of its %d ranks take %d bytes, over the limit of %d", size, p.Length, longestRound)
	}
	plain := make([]byte, p.Length)
	_, err := io.ReadFull(flate.NewReader(bytes.NewReader(p.Data)), plain)
	r := Round{Generation: p.Generation}
	for len(plain) > 0 && err == nil {
		n, used := binary.Uvarint(plain)
		if used <= 0 || n > uint64(len(plain)-used) {
			break
		}
		end := used + int(n)
		r.PeerInfo, plain = append(r.PeerInfo, plain[used:end:end]), plain[end:]
	}
	if err != nil || len(plain) > 0 || len(r.PeerInfo) != size {
		return Round{}, errors.Join(fmt.Errorf("its round is not one of %d ranks", size), err)
	}
	return r, nil
}
