package errs

import "fmt"

// A Term is a name, or a piece of advice, that differs between the Go API and libibverbs.
type Term struct{ api, verbs string }

// Named returns the term that the Go API calls api, and libibverbs calls verbs.
func Named(api, verbs string) Term { return Term{api, verbs} }

func (t Term) String() string { return t.api }

// A Message keeps its format and its arguments apart, so that each Term among them can be shown under either name.
type Message struct {
	format string
	facts  []any
}

// Say returns a message with a format and arguments as for fmt.Sprintf.
func Say(format string, facts ...any) Message { return Message{format, facts} }

func (m Message) String() string { return fmt.Sprintf(m.format, m.facts...) }

// InVerbs words the message for a user of libibverbs.
func (m Message) InVerbs() string {
	facts := make([]any, len(m.facts))
	for i, fact := range m.facts {
		facts[i] = fact
		if term, ok := fact.(Term); ok {
			facts[i] = term.verbs
		}
	}
	return fmt.Sprintf(m.format, facts...)
}

// An Error is a message of a class that errors.Is finds.
type Error struct {
	Class error
	Message
}

// New returns an *Error.
func New(class error, format string, facts ...any) error { return &Error{class, Say(format, facts...)} }

// Invalidf returns an *Error of the class ErrInvalid.
func Invalidf(format string, facts ...any) error { return New(ErrInvalid, format, facts...) }

// Within returns ErrInvalid, with the name of what is wrong, unless value is from low to high.
func Within[N string | Term, T ~int | ~uint8 | ~uint16 | ~uint32](name N, value, low, high T) error {
	switch {
	case value >= low && value <= high:
		return nil
	case low == high:
		return Invalidf("%v is %d; it must be %d", name, value, low)
	}
	return Invalidf("%v is %d; it must be from %d to %d", name, value, low, high)
}

func (e *Error) Error() string { return e.Class.Error() + ": " + e.String() }
func (e *Error) Unwrap() error { return e.Class }
