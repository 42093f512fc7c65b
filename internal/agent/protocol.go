package agent

import (
	"bufio"
	"errors"
	"strings"
	"time"
)

// The protocol. The client sends one line, the greeting and its token, and the
// server answers with the line "ok" or a refusal in words. After that both
// speak gob. A call is the name of a method of Verbs and then each argument;
// its answer is an outcome and then, on success, the result if there is one.
const (
	greeting = "gorxe-agent/2" // the number rises with each change that the other end could not follow
	welcome  = "ok"

	// DefaultPort is where an agent listens unless told otherwise.
	DefaultPort = 18520
	// TokenVariable is the environment variable that holds the token, at either end.
	TokenVariable = "GORXE_AGENT_TOKEN"
	// maxToken is the longest token, in bytes.
	maxToken = 256

	handshakeTimeout = 10 * time.Second
)

// An outcome is how a call ended; with an empty Message, it succeeded.
type outcome struct {
	Message     string
	Unsupported bool
}

func outcomeOf(err error) outcome {
	if err == nil {
		return outcome{}
	}
	return outcome{err.Error(), errors.Is(err, errors.ErrUnsupported)}
}

func (o outcome) Error() string { return o.Message }

func (o outcome) Is(target error) bool { return o.Unsupported && target == errors.ErrUnsupported }

// readLine reads a line of the handshake. The reader's buffer bounds its length.
func readLine(r *bufio.Reader) (string, error) {
	line, err := r.ReadSlice('\n')
	return strings.TrimSuffix(string(line), "\n"), err
}

func checkToken(token string) error {
	if len(token) > maxToken || strings.ContainsAny(token, "\r\n") {
		return errors.New("a token is one line of at most 256 bytes")
	}
	return nil
}
