package errs

// A Fixable is an error that comes with advice. `gorxe doctor` shows the two apart.
type Fixable struct {
	Cause error
	Fix   string
}

// WithFix returns an error that reads "cause; fix".
func WithFix(cause error, fix string) error { return &Fixable{cause, fix} }

func (f *Fixable) Error() string { return f.Cause.Error() + "; " + f.Fix }

func (f *Fixable) Unwrap() error { return f.Cause }
