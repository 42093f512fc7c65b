// Package doctor finds out what a host allows gorxe to do, and why a peer
// might not answer.
package doctor

import (
	"errors"
	"fmt"

	"github.com/gorxe/gorxe/internal/transport/errs"
)

// A Status grades a finding.
type Status string

// The statuses.
const (
	OK   Status = "ok"
	Warn Status = "warn" // gorxe works, but slowly or only in part
	Fail Status = "fail"
)

// A Finding is the result of one check.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

func ok(check, format string, args ...any) Finding {
	return Finding{Check: check, Status: OK, Detail: fmt.Sprintf(format, args...)}
}

// Failure makes a finding of an error.
func Failure(check string, err error) Finding {
	if advised, found := errors.AsType[*errs.Fixable](err); found {
		return Finding{check, Fail, advised.Cause.Error(), advised.Fix}
	}
	return Finding{Check: check, Status: Fail, Detail: err.Error()}
}
