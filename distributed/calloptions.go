package distributed

// CallOptions is what a list of [CallOption] comes to, for packages that wrap the collectives.
type CallOptions struct {
	Prescale, Postscale float64
	Manual              bool
	RowLen              int
	Tag                 string
}

// ReadCallOptions applies options to the defaults. It does not judge their values.
func ReadCallOptions(opts ...CallOption) CallOptions {
	var c call
	c.describe(kindAllReduce, TypeOf[float32](), opts)
	return CallOptions{c.prescale, c.postscale, c.manual, c.rowLen, c.tag}
}

// Validate returns the error that a reduction of elements of type t would give for these options and op.
func (o CallOptions) Validate(t Type, op Op) error {
	var c call
	c.describe(kindAllReduce, t, []CallOption{Prescale(o.Prescale), Postscale(o.Postscale), RowLen(o.RowLen)})
	c.setOp(op)
	return c.invalid
}
