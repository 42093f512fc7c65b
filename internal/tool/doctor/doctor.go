// Package doctor finds out what a host allows gorxe to do, and why a peer
// might not answer.
package doctor

import (
	"fmt"
	"strings"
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

// Failure makes a finding of one of gorxe's errors, which read "cause; fix".
func Failure(check string, err error) Finding {
	detail, fix, _ := strings.Cut(err.Error(), "; ")
	return Finding{check, Fail, detail, fix}
}
