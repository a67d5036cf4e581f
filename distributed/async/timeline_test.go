package async_test

import (
	"bytes"
	"encoding/json"
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/async"
	"github.com/kolo-go/kolo/distributed/tensor"
)

func TestTimeline(t *testing.T) {
	var out bytes.Buffer
	timeline := async.NewTimeline(&out, true)
	on(t, backends["inproc"], 2, func(r rank) {
		if r.me == 0 {
			r.SetTimeline(timeline)
		}
		r.barrier()
		wait(r, r.GroupedAllReduce(`"w"`, []tensor.Tensor{tensor.Of(make([]float32, 6), 2, 3), vector[float32](1)}, distributed.Sum))
		for range 2 {
			wait(r, r.Broadcast("b", vector(1), 1))
		}
		r.SetTimeline(nil)
		r.usable()
	})
	require.NoError(t, timeline.Close())

	var events []struct {
		Ph, Name string
		TS, PID  int
		Args     map[string]any
	}
	require.NoError(t, json.Unmarshal(out.Bytes(), &events), "%s", &out)
	assert.Contains(t, events[0].Args, "start_time_since_epoch_in_micros")
	names, rows, clock := map[int]string{}, map[string][]string{}, map[int]int{}
	for _, e := range events[2:] {
		if e.Ph == "M" {
			if name, ok := e.Args["name"].(string); ok {
				names[e.PID] = name
			}
			continue
		}
		assert.GreaterOrEqual(t, e.TS, clock[e.PID], "%+v", e)
		clock[e.PID] = e.TS
		word := e.Ph + e.Name
		if e.Args != nil {
			word += e.Args["dtype"].(string) + e.Args["shape"].(string)
		}
		rows[names[e.PID]] = append(rows[names[e.PID]], word)
		row := rows[names[e.PID]]
		if n := len(row); word == "X0" && row[n-2] == "X1" { // either rank may arrive first
			slices.Reverse(row[n-2:])
		}
	}
	assert.Equal(t, []string{
		"BNEGOTIATE_ALLREDUCE", "X0", "X1", "E", "BALLREDUCE", "BINIT_FUSION_BUFFER", "E", "BMEMCPY_IN_FUSION_BUFFER", "E",
		"BMPI_ALLREDUCE", "E", "BMEMCPY_OUT_FUSION_BUFFER", "E", "Efloat32[2, 3]",
	}, rows[`allreduce."w"_1of2`])
	assert.Equal(t, slices.Repeat([]string{"BNEGOTIATE_BROADCAST", "X0", "X1", "E", "BBROADCAST", "BMPI_BCAST", "E", "Eint64[1]"}, 2), rows["broadcast.b"])
	assert.Contains(t, rows[""], "iCYCLE_START")
	assert.Len(t, rows, 4)
}

func TestATimelineReportsItsWriteError(t *testing.T) {
	r, w := io.Pipe()
	require.NoError(t, r.Close())
	assert.ErrorIs(t, async.NewTimeline(w, false).Close(), io.ErrClosedPipe)
}
