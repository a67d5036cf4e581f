package hvd_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/kolo-go/kolo/compat/hvd"
	"github.com/kolo-go/kolo/groups"
)

// recorded is a call on real Horovod. Every key is present, and null where it does
// not apply. Lists "by rank" have World entries.
type recorded struct {
	ID string `json:"id"`
	// Collective is one call on a tensor or a group, or one of these. async_allreduces:
	// submit each tensor under its own name, then wait. join_*: a call for each tensor,
	// then join. duplicate_name: one rank submits a name twice before the others do.
	Collective  string   `json:"collective"`
	World       int      `json:"world"`
	Dtype       string   `json:"dtype"`
	Op          string   `json:"op"`
	Prescale    float64  `json:"prescale"`
	Postscale   float64  `json:"postscale"`
	Root        *int     `json:"root"`        // a global rank
	ProcessSet  []int    `json:"process_set"` // which all ranks register
	Compression string   `json:"compression"`
	Splits      [][]int  `json:"splits"` // by rank
	Override    *variant `json:"override"`

	Inputs     [][]recordedTensor `json:"inputs"`      // by rank; null makes no call
	Outputs    [][]recordedTensor `json:"outputs"`     // by rank; null is no call, or a failed one
	RecvSplits [][]int            `json:"recv_splits"` // by rank
	JoinResult *int               `json:"join_result"`
	Error      string             `json:"error"`
	ErrorRanks []int              `json:"error_ranks"`
	Tol        float64            `json:"tol"`   // absolute
	Quirk      string             `json:"quirk"` // why the result is not the obvious one

	inputs, outputs [][]value
}

// variant is the arguments of one rank that differs from the rest.
type variant struct {
	Rank                int
	Dtype, Op           *string
	Root                *int
	Prescale, Postscale *float64
}

type recordedTensor struct {
	Shape []int
	Data  []json.RawMessage // integers may exceed 2^53, and "NaN", "Inf" and "-Inf" are strings
	Rows  []int64           // of a sparse tensor, whose Shape is the dense one
}

var (
	collectives = strings.Fields(`allreduce allgather broadcast alltoall reducescatter sparse_allreduce
		grouped_allreduce grouped_allgather grouped_reducescatter async_allreduces duplicate_name
		join_allreduce join_allgather join_broadcast join_alltoall join_reducescatter`)
	quirks = strings.Fields(`int_toward_zero int_prescale_truncates int_wrap int64_via_float64 times_reciprocal
		sum_overflows_first fp16_range nan_order adasum_tiny_norm alltoall_drops_tail join_zeros`)
	ops = map[string]hvd.ReduceOp{
		"Sum": hvd.Sum, "Average": hvd.Average, "Min": hvd.Min, "Max": hvd.Max, "Product": hvd.Product, "Adasum": hvd.Adasum,
	}
)

var errNotUnderstood = errors.New("the case is not understood")

func parseCase(line []byte) (*recorded, error) {
	c := new(recorded)
	if err := c.parse(line); err != nil {
		return nil, fmt.Errorf("%w: %w", errNotUnderstood, err)
	}
	return c, nil
}

func decodeStrictly(data []byte, v any) error {
	d := json.NewDecoder(bytes.NewReader(data))
	d.DisallowUnknownFields()
	return d.Decode(v)
}

func (c *recorded) parse(line []byte) (err error) {
	var keys map[string]json.RawMessage
	if err := errors.Join(json.Unmarshal(line, &keys), decodeStrictly(line, c)); err != nil {
		return err
	}
	for field := range reflect.TypeFor[recorded]().Fields() {
		if key := field.Tag.Get("json"); key != "" && keys[key] == nil {
			return fmt.Errorf("the key %q is missing", key)
		}
	}
	if err := c.check(); err != nil {
		return err
	}
	if c.inputs, err = c.values(c.Inputs); err == nil {
		c.outputs, err = c.values(c.Outputs)
	}
	return err
}

// check refuses unknown words, and keys that the collective would not read.
func (c *recorded) check() error {
	byRank := func(lists [][]int) bool { return lists == nil || c.kind() == "alltoall" && len(lists) == c.World }
	inWorld := func(rank int) bool { return rank >= 0 && rank < c.World }
	switch {
	case !slices.Contains(collectives, c.Collective):
		return fmt.Errorf("unknown collective %q", c.Collective)
	case c.Quirk != "" && !slices.Contains(quirks, c.Quirk):
		return fmt.Errorf("unknown quirk %q", c.Quirk)
	case c.Error != "" && errorClasses[c.Error] == nil:
		return fmt.Errorf("unknown error class %q", c.Error)
	case c.Compression != "" && (c.Compression != "fp16" || !c.reduces()):
		return fmt.Errorf("unknown compression %q for %s", c.Compression, c.Collective)
	case c.World < 1 || len(c.Inputs) != c.World || len(c.Outputs) != c.World || !byRank(c.Splits) || !byRank(c.RecvSplits):
		return fmt.Errorf("a list does not fit %s on %d ranks", c.Collective, c.World)
	case (c.Error == "") != (len(c.ErrorRanks) == 0) || slices.Contains(mapped(c.ErrorRanks, inWorld), false):
		return fmt.Errorf("the error %q does not fit the ranks %v", c.Error, c.ErrorRanks)
	case c.joins() != (c.JoinResult != nil) || c.joins() && c.ProcessSet != nil:
		return fmt.Errorf("join_result or process_set does not fit %s", c.Collective)
	case c.Override != nil && !inWorld(c.Override.Rank):
		return fmt.Errorf("no rank %d to override", c.Override.Rank)
	}
	for rank := range c.World {
		a, n := c.at(rank), len(c.Inputs[rank])
		_, knownOp := ops[a.Op]
		switch {
		case dtypes[a.Dtype].build == nil:
			return fmt.Errorf("unknown dtype %q", a.Dtype)
		case c.reduces() && !knownOp || !c.reduces() && a.Op != "":
			return fmt.Errorf("unknown op %q for %s", a.Op, c.Collective)
		case (!c.reduces() || c.sparse()) && (a.Prescale != 1 || a.Postscale != 1):
			return fmt.Errorf("%s takes no scale", c.Collective)
		case (c.kind() == "broadcast") != (a.Root != nil):
			return fmt.Errorf("the root does not fit %s", c.Collective)
		case (c.Collective == c.kind() || c.sparse()) && c.Inputs[rank] != nil && n != 1:
			return fmt.Errorf("%s takes 1 tensor, not %d", c.Collective, n)
		}
	}
	return nil
}

func (c *recorded) values(byRank [][]recordedTensor) ([][]value, error) {
	all := make([][]value, c.World)
	for rank, tensors := range byRank {
		if tensors != nil {
			all[rank] = []value{}
		}
		for _, t := range tensors {
			v := value{dtype: c.at(rank).Dtype, shape: t.Shape, rows: t.Rows}
			for _, text := range t.Data {
				x, err := parseNumber(v.dtype, string(text))
				if err != nil {
					return nil, err
				}
				v.data = append(v.data, x)
			}
			if c.sparse() != (t.Rows != nil) || c.sparse() && len(t.Shape) == 0 {
				return nil, fmt.Errorf("the rows of a tensor do not fit %s", c.Collective)
			}
			if err := v.tensor().Err(); err != nil {
				return nil, err
			}
			all[rank] = append(all[rank], v)
		}
	}
	return all, nil
}

// at returns the case with the arguments that a rank uses.
func (c *recorded) at(rank int) *recorded {
	o := c.Override
	if o == nil || o.Rank != rank {
		return c
	}
	own := *c
	replace(&own.Dtype, o.Dtype)
	replace(&own.Op, o.Op)
	replace(&own.Prescale, o.Prescale)
	replace(&own.Postscale, o.Postscale)
	if o.Root != nil {
		own.Root = o.Root
	}
	return &own
}

func replace[T any](dst, src *T) {
	if src != nil {
		*dst = *src
	}
}

// kind returns the plain collective that the case is a form of.
func (c *recorded) kind() string {
	if c.Collective == "async_allreduces" || c.Collective == "duplicate_name" {
		return "allreduce"
	}
	return c.Collective[strings.Index(c.Collective, "_")+1:]
}

func (c *recorded) reduces() bool { return strings.Contains(c.kind(), "reduce") }
func (c *recorded) joins() bool   { return strings.HasPrefix(c.Collective, "join_") }
func (c *recorded) sparse() bool  { return c.Collective == "sparse_allreduce" }

func (c *recorded) members() groups.Set {
	if c.ProcessSet == nil {
		return groups.Range(0, c.World)
	}
	return groups.Of(c.ProcessSet...)
}
