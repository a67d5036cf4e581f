package backend

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"unsafe"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/mismatch"
)

// ErrInvalid is distributed.ErrInvalid.
var ErrInvalid = errors.New("invalid argument")

// Invalid returns an error that matches [ErrInvalid], with a cause as [fmt.Errorf] formats it.
func Invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrInvalid, fmt.Errorf(format, args...))
}

// CallOptions is what a list of distributed.CallOption comes to.
type CallOptions struct {
	Prescale, Postscale float64
	Manual              bool
	ForReceive          bool // an option was given that only a receive takes
	OnStream            bool // the call is to be queued on [CallOption.Stream]
	Into                bool // the result goes to a [Destination]
	RowLen              int
	Tag                 string
	Divisor             int // of an Average, or 0 for the number of ranks
}

// NoOptions are those of a call that is given none. They differ from the zero value.
var NoOptions = CallOptions{Prescale: 1, Postscale: 1, RowLen: 1}

// Fields is a set of the fields of [CallOptions].
type Fields uint16

// The fields.
const (
	Prescale Fields = 1 << iota
	Postscale
	Manual
	RowLen
	Tag
	Divisor
	AnyTag
	Received
	Into
	OnStream

	AllFields = Divisor<<1 - 1 // of a reduction
)

// CallOption is the underlying type of distributed.CallOption. [Set] makes one.
type CallOption struct {
	fields   Fields
	values   CallOptions
	received *Envelope
	into     Destination
	stream   uintptr
}

// Envelope is the underlying type of distributed.Envelope.
type Envelope struct {
	From int
	Tag  string
	Type driver.Type
	Len  int
}

// SetReceived returns the option that has a receive fill in e.
func SetReceived(e *Envelope) CallOption { return CallOption{fields: Received, received: e} }

// Envelope returns what [SetReceived] was given.
func (o *CallOption) Envelope() *Envelope { return o.received }

// Destination is the caller's memory for the result of a call. It has no slices, so that options can be
// compared, and no interfaces, so that making one allocates nothing. The zero value stands for new memory.
type Destination struct {
	Data    *byte
	Size    int            // in bytes
	Element unsafe.Pointer // package distributed's description of the elements
	On      unsafe.Pointer // and of the device's allocation, or nil on the host

	// At most one is set. Each points to a list of ListLen entries: of slices of the elements, or of ints.
	Parts   unsafe.Pointer
	Counts  *int
	ListLen int
}

// SetInto returns the option that has a call write its result to d.
func SetInto(d Destination) CallOption { return CallOption{fields: Into, into: d} }

// Destination returns what [SetInto] was given.
func (o *CallOption) Destination() *Destination { return &o.into }

// SetStream returns the option that queues a call on a stream.
func SetStream(stream uintptr) CallOption { return CallOption{fields: OnStream, stream: stream} }

// Stream returns what [SetStream] was given.
func (o *CallOption) Stream() uintptr { return o.stream }

// Set returns the option that sets some fields to their values.
func Set(fields Fields, values CallOptions) CallOption {
	return CallOption{fields: fields, values: values}
}

// Sets reports whether the option sets any of the fields.
func (o CallOption) Sets(fields Fields) bool { return o.fields&fields != 0 }

// ReadCallOptions applies a list of distributed.CallOption to the defaults. It does not check their values.
func ReadCallOptions[Option ~struct {
	fields   Fields
	values   CallOptions
	received *Envelope
	into     Destination
	stream   uintptr
}](opts ...Option) CallOptions {
	o := NoOptions
	for i := range opts {
		opt := (*CallOption)(unsafe.Pointer(&opts[i])) // a conversion would copy it
		update(&o.Prescale, opt.values.Prescale, opt.fields&Prescale)
		update(&o.Postscale, opt.values.Postscale, opt.fields&Postscale)
		update(&o.Manual, opt.values.Manual, opt.fields&Manual)
		update(&o.RowLen, opt.values.RowLen, opt.fields&RowLen)
		update(&o.Tag, opt.values.Tag, opt.fields&Tag)
		update(&o.Divisor, opt.values.Divisor, opt.fields&Divisor)
		update(&o.ForReceive, true, opt.fields&(AnyTag|Received))
		update(&o.Into, true, opt.fields&Into)
		update(&o.OnStream, true, opt.fields&OnStream)
	}
	return o
}

func update[T any](field *T, value T, given Fields) {
	if given != 0 {
		*field = value
	}
}

// Scaled reports whether there is a prescale or a postscale.
func (o *CallOptions) Scaled() bool { return o.Prescale != 1 || o.Postscale != 1 }

// Same is ==, except that it compares the scales by their bits.
func (o *CallOptions) Same(b *CallOptions) bool {
	return math.Float64bits(o.Prescale) == math.Float64bits(b.Prescale) && math.Float64bits(o.Postscale) == math.Float64bits(b.Postscale) &&
		o.Manual == b.Manual && o.RowLen == b.RowLen && o.Tag == b.Tag && o.Divisor == b.Divisor && o.Into == b.Into && o.OnStream == b.OnStream
}

// Check returns why the named call cannot take the options, or nil. scales says whether it takes scales and a divisor.
func (o *CallOptions) Check(call string, scales bool) error {
	switch {
	case o.ForReceive:
		return Invalid("%s receives no message, and so takes neither AnyTag nor Received", call)
	case o.OnStream:
		return Invalid("this form of %s takes no OnStream, which is for the collectives of package distributed on Buffers", call)
	case o.Divisor < 0:
		return Invalid("the divisor is %d, and must not be negative", o.Divisor)
	case o.Divisor > 0 && !scales:
		return Invalid("%s takes no divisor", call)
	case o.RowLen < 1:
		return Invalid("the row length is %d, and must be at least 1", o.RowLen)
	case o.Scaled() && !scales:
		return Invalid("%s takes no scale", call)
	case math.IsNaN(o.Prescale-o.Prescale) || math.IsNaN(o.Postscale-o.Postscale):
		return Invalid("the scales %v and %v must be finite", o.Prescale, o.Postscale)
	}
	return nil
}

// CheckOp returns why op cannot reduce elements of type t under the options, or nil.
func (o *CallOptions) CheckOp(t driver.Type, op driver.Op) error {
	switch {
	case op < driver.Sum || op > driver.BitXor:
		return Invalid("%v is not an operation", op)
	case !op.Takes(t):
		return Invalid("%v does not take %v", op, t)
	case o.Scaled() && (t == driver.Bool || op == driver.BitOr || op == driver.BitAnd || op == driver.BitXor):
		return Invalid("%v of %v takes no scale", op, t)
	case o.Divisor != 0 && op != driver.Average:
		return Invalid("%v takes no divisor", op)
	}
	return nil
}

// OptionNames are the options' names in a MismatchError, in the order of [CallOptions.Words].
var OptionNames = []string{"prescale", "postscale", "divisor", "manual", "row length", "tag", "destination"}

// Words describes each option for a MismatchError. That of a default is empty.
func (o *CallOptions) Words() []string {
	return []string{
		mismatch.When(o.Prescale != 1, fmt.Sprint("prescale ", o.Prescale)),
		mismatch.When(o.Postscale != 1, fmt.Sprint("postscale ", o.Postscale)),
		mismatch.When(o.Divisor != 0, fmt.Sprint("divisor ", o.Divisor)),
		mismatch.When(o.Manual, "manual"),
		mismatch.When(o.RowLen != 1, fmt.Sprint("rows of ", o.RowLen)),
		mismatch.When(o.Tag != "", "tag "+strconv.Quote(o.Tag)),
		mismatch.When(o.Into, "into a destination"),
	}
}
