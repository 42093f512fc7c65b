package tester

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// meddler is a device that changes, or refuses, what its verbs are given.
type meddler struct {
	agent.Verbs
	modify func(*qp.Attr)
	post   func(*agent.SendWR) error
}

func (m meddler) ModifyQP(handle agent.QPHandle, attr qp.Attr, mask qp.AttrMask) error {
	if m.modify != nil {
		m.modify(&attr)
	}
	return m.Verbs.ModifyQP(handle, attr, mask)
}

func (m meddler) PostSend(handle agent.QPHandle, wrs []agent.SendWR) error {
	if m.post != nil {
		if err := m.post(&wrs[0]); err != nil {
			return err
		}
	}
	return m.Verbs.PostSend(handle, wrs)
}

func meddle(r *Tester, m meddler) *Tester {
	open := r.Host.newSession
	r.Host.newSession = func(ctx context.Context) (v agent.Verbs, err error) {
		m.Verbs, err = open(ctx)
		return m, err
	}
	return r
}

func runNamed(t *testing.T, r *Tester, name string) Result {
	t.Helper()
	result, err := r.Run(t.Context(), caseNamed(t, name))
	require.NoError(t, err)
	return result
}

func TestEarlyResend(t *testing.T) {
	// Half the timeout and twice the resends take as long in all.
	eager := meddler{modify: func(a *qp.Attr) { a.Timeout, a.RetryCount = max(a.Timeout, 1)-1, min(7, 2*a.RetryCount+1) }}
	subtests := map[string]func(*testing.T){
		"giving up early fails all the same": func(t *testing.T) {
			hasty := meddler{modify: func(a *qp.Attr) { a.Timeout = min(a.Timeout, 8) }}
			r := meddle(openGorxe(t, Config{EarlyResend: true, TimeScale: 32}), hasty)
			require.Contains(t, runNamed(t, r, "requester/timeout/exhausted").Expected, "before the device gives up")
		},
	}
	for _, name := range []string{"requester/timeout/interval", "requester/timeout/exhausted", "requester/timeout/no-retries"} {
		subtests[name] = func(t *testing.T) {
			result := runNamed(t, meddle(openGorxe(t, Config{TimeScale: 4}), eager), name)
			require.Regexp(t, "(?s)^FAIL.*--early-resend", result.String())
			result = runNamed(t, meddle(openGorxe(t, Config{EarlyResend: true}), eager), name)
			require.Equal(t, Pass, result.Outcome, "%v", result)
		}
	}
	togetherByName(t, subtests)
}

func TestADeviceWithoutAtomicWriteSkipsIt(t *testing.T) {
	subtests := map[string]func(*testing.T){}
	for name, e := range map[string]edit{"dropped": drop, "refused": func(h *hop) { h.RETH.RKey ^= wrongKey }} {
		subtests[name] = func(t *testing.T) {
			r := openGorxe(t, Config{})
			mangle(r).toDevice.edit = on(packet.RCAtomicWrite, e)
			require.Equal(t, Skip, runNamed(t, r, "responder/atomic/write").Outcome)
		}
	}
	for name, post := range map[string]func(*agent.SendWR) error{
		"not posted": func(*agent.SendWR) error { return errors.New("invalid argument") },
		"fails locally": func(wr *agent.SendWR) error {
			wr.Opcode, wr.SGEs = qp.Write, []qp.SGE{{Length: 8, LKey: wrongKey}}
			return nil
		},
	} {
		subtests[name] = func(t *testing.T) {
			r := meddle(openGorxe(t, Config{}), meddler{post: post})
			require.Equal(t, Skip, runNamed(t, r, "requester/atomic/write").Outcome)
		}
	}
	togetherByName(t, subtests)
}

func TestRetriesThatNAKsDoNotUseUpAreCaught(t *testing.T) {
	r := meddle(openGorxe(t, Config{}), meddler{modify: func(a *qp.Attr) { a.RetryCount = 7 }})
	for _, name := range []string{"requester/gap/exhausted", "requester/read/implied-nak-exhausted"} {
		require.Equal(t, "at most 2 resends", runNamed(t, r, name).Expected, name)
	}
}

func TestAQPThatCannotBeSetUpIsNoVerdict(t *testing.T) {
	r := meddle(openGorxe(t, Config{}), meddler{modify: func(a *qp.Attr) {
		if a.PathMTU == 256 {
			a.PathMTU = 3
		}
	}})
	require.Regexp(t, "^unchecked .*the set-up failed", runNamed(t, r, "responder/mtu/256").String())
	require.Equal(t, Pass, runNamed(t, r, "responder/mtu/512").Outcome)
}
