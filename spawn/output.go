package spawn

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// maxLine is the length from which a line is passed on in pieces.
const maxLine = 1 << 20

// output merges the lines of all ranks. A writer that blocks holds up the ranks
// that print, and never the launcher.
type output struct {
	writes    atomic.Int64  // counts finished writes
	abandoned atomic.Bool   // once set, no write begins
	closed    chan struct{} // gets a token when a writer's reader has gone

	mu  sync.Mutex // one lock for both streams, which may be one file
	err atomic.Pointer[error]
}

func (o *output) write(w io.Writer, lines []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if w == nil || o.abandoned.Load() {
		return
	}
	_, err := w.Write(lines)
	o.writes.Add(1)
	o.note(err)
}

// note records a writer's error, if any.
func (o *output) note(err error) {
	if err == nil {
		return
	}
	err = fmt.Errorf("writing the ranks' output: %w", err)
	o.err.CompareAndSwap(nil, &err)
	if errors.Is(err, syscall.EPIPE) {
		select {
		case o.closed <- struct{}{}:
		default:
		}
	}
}

// failure returns the first error from a writer.
func (o *output) failure() error {
	if err := o.err.Load(); err != nil {
		return *err
	}
	return nil
}

// makeRankDir returns the directory of a rank's output files.
func (j *job) makeRankDir(r *rank) (string, error) {
	dir := filepath.Join(j.outputDir, fmt.Sprintf("rank.%0*d", j.digits, r.id))
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return "", fmt.Errorf("making the directory for output: %w", err)
	}
	return dir, nil
}

func (j *job) makeOutputDirs() error {
	if j.outputDir == "" {
		return nil
	}
	j.digits = len(strconv.Itoa(len(j.ranks) - 1))
	for _, r := range j.own {
		if _, err := j.makeRankDir(r); err != nil {
			return err
		}
	}
	return nil
}

type noFile struct{ io.Writer }

func (noFile) Close() error { return nil }

// outputFiles returns where a rank's two streams are kept.
func (j *job) outputFiles(r *rank) (files [2]io.WriteCloser, err error) {
	files = [2]io.WriteCloser{noFile{io.Discard}, noFile{io.Discard}}
	if j.outputDir == "" {
		return files, nil
	}
	dir, err := j.makeRankDir(r)
	if err != nil {
		return files, err
	}
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if j.restarts == 0 && !r.started {
		flags |= os.O_TRUNC
	}
	for i, stream := range []string{"stdout", "stderr"} {
		f, err := os.OpenFile(filepath.Join(dir, stream), flags, 0o666)
		if err != nil {
			return files, errors.Join(err, files[0].Close())
		}
		files[i] = f
	}
	return files, nil
}

// forward copies one of a rank's streams to w and to file, and closes the stream and the file.
func (j *job) forward(r *rank, from io.ReadCloser, stream string, w io.Writer, file io.WriteCloser) {
	tag := ""
	if j.tags {
		tag = fmt.Sprintf("[%d]<%s>:", r.id, stream)
	} else if j.timestamps {
		tag = " "
	}
	prefix := func() string { return tag }
	if j.timestamps {
		prefix = func() string { return time.Now().Format(time.ANSIC) + tag }
	}
	streams := &r.site.streams
	streams.Add(1)
	j.copying.Go(func() {
		defer streams.Done()
		copyLines(from, prefix, func(lines []byte) {
			_, err := file.Write(lines)
			j.out.note(err)
			j.out.write(w, lines)
		})
		_ = from.Close()
		j.out.note(file.Close())
	})
}

// say puts a line of the launcher's own on stderr, after its earlier ones. The job's error
// comes only when all ranks have ended, so a loss is also told as soon as it is known.
func (j *job) say(format string, args ...any) {
	line, earlier, said := fmt.Appendf(nil, "kolo: "+format+"\n", args...), j.said, make(chan struct{})
	j.said = said
	j.copying.Go(func() {
		defer close(said)
		if earlier != nil {
			<-earlier
		}
		j.out.write(j.stderr, line)
	})
}

// firstLine leaves out the stack of a panic, say.
func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}

// copyLines passes all of r to emit as whole lines, each starting with a tag. A
// line ends at LF, CR or CRLF, and keeps its ending, so that progress bars work.
// The last line gets an LF if it lacks one, as does a piece of an overlong line
// if there is a tag.
func copyLines(r io.Reader, newTag func() string, emit func(lines []byte)) {
	var (
		chunk   = make([]byte, 16<<10)
		lines   []byte // whole lines, then the start of the next
		partial int    // how much of lines is that start
		afterCR bool
	)
	for {
		n, err := r.Read(chunk)
		tag := newTag()
		for text := chunk[:n]; len(text) > 0; {
			end := bytes.IndexAny(text, "\r\n") + 1
			piece := text
			if end > 0 {
				piece = text[:end]
			}
			text = text[len(piece):]

			before := len(lines)
			if partial == 0 && (!afterCR || piece[0] != '\n') {
				lines = append(lines, tag...)
			}
			lines = append(lines, piece...)
			partial += len(lines) - before
			afterCR = piece[len(piece)-1] == '\r'
			if end == 0 && partial >= maxLine && tag != "" {
				lines = append(lines, '\n')
			}
			if end > 0 || partial >= maxLine {
				partial = 0
			}
		}
		if err != nil && partial > 0 {
			lines, partial = append(lines, '\n'), 0
		}
		if whole := len(lines) - partial; whole > 0 {
			emit(lines[:whole])
			lines = append(lines[:0], lines[whole:]...)
		}
		if err != nil {
			return
		}
	}
}
