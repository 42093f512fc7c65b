package tester_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/conformance"
	"github.com/gorxe/gorxe/conformance/random"
	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/internal/agent/native"
	"github.com/gorxe/gorxe/internal/testing/board"
	"github.com/gorxe/gorxe/internal/testing/testnet"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
)

// These packages stand on the tester, so only an external test can import them.
func init() { tester.Cases, tester.ParseScript = conformance.Cases, conformance.ParseScript }

func newBoard(t *testing.T, length int) *board.Board {
	addr := testnet.Addr(t)
	device, err := rxe.Open(rxe.Config{Addr: addr, Recovery: rxe.RecoveryClassic})
	require.NoError(t, err)
	verbs := native.Open(device)
	t.Cleanup(func() { require.NoError(t, errors.Join(verbs.Close(), device.Close())) })
	return board.New(t, verbs, addr, testnet.Addr(t), length)
}

func openBoard(t *testing.T, b *board.Board) *conformance.Tester {
	t.Helper()
	r, err := conformance.Open(t.Context(), b.Config())
	require.NoError(t, err)
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func run(t *testing.T, r *conformance.Tester, name string) conformance.Result {
	t.Helper()
	result, err := r.Run(t.Context(), tester.CaseNamed(t, name))
	require.NoError(t, err)
	return result
}

func runScript(t *testing.T, r *conformance.Tester, text string) (conformance.Result, error) {
	t.Helper()
	cases, err := conformance.ParseScript("mine", strings.NewReader(text))
	require.NoError(t, err)
	return r.Run(t.Context(), cases[0])
}

// runAll runs every case, of which none may fail, and returns their names by outcome.
func runAll(t *testing.T, b *board.Board) map[conformance.Outcome][]string {
	r, names := openBoard(t, b), map[conformance.Outcome][]string{}
	defer r.Close()
	for _, c := range conformance.Cases() {
		result, err := r.Run(t.Context(), c)
		require.NoError(t, err, c.Name)
		assert.NotEqual(t, conformance.Fail, result.Outcome, "%v", result)
		assert.NotContains(t, result.Reason, "but got", c.Name)
		names[result.Outcome] = append(names[result.Outcome], c.Name)
	}
	t.Logf("%d pass, %d unchecked, %d skipped", len(names[conformance.Pass]), len(names[conformance.Unchecked]), len(names[conformance.Skip]))
	return names
}

var noResponder = []packet.Operation{packet.OpWrite}

func TestFixedQP(t *testing.T) {
	const fatal = "responder/access/write-past-end"
	tester.Together(t, map[string]func(*testing.T){
		"without a reset it stays usable, even for a second run": func(t *testing.T) {
			b := newBoard(t, 100001)
			first := runAll(t, b)
			require.Subset(t, first[conformance.Pass], []string{"responder/gap/one-nak", "responder/atomic/duplicate-add", "responder/mtu/512"})
			require.Subset(t, first[conformance.Skip], []string{fatal, "responder/wrap/write", "requester/write/only"})
			require.Equal(t, first, runAll(t, b))
		},
		"with a reset it gets the fatal cases": func(t *testing.T) {
			b := newBoard(t, 1<<16)
			b.Reset = b.Restore
			require.Contains(t, runAll(t, b)[conformance.Pass], fatal)
			require.Greater(t, b.Resets, 20)
		},
		"with a small region and only WRITE, memory is unchecked": func(t *testing.T) {
			b := newBoard(t, 64)
			b.Reset, b.Lacks = b.Restore, []packet.Operation{packet.OpSend, packet.OpRead, packet.OpFetchAdd, packet.OpCompareSwap}
			names := runAll(t, b)
			require.Contains(t, names[conformance.Pass], "responder/gap/one-nak")
			require.Subset(t, names[conformance.Unchecked], []string{"responder/write/only", "responder/duplicate/write"})
			require.Subset(t, names[conformance.Skip], []string{"responder/write/segmented", "responder/read/only"})
		},
		"with every command it gets most of the suite": func(t *testing.T) {
			b := newBoard(t, 1<<16)
			b.Equip()
			names := runAll(t, b)
			require.Subset(t, names[conformance.Pass], []string{"responder/wrap/write", "responder/rnr/nak", "responder/read/depth", "requester/timeout/exhausted"})
			require.Subset(t, names[conformance.Unchecked], []string{"responder/send/only", "requester/read/only"})
			require.Contains(t, names[conformance.Skip], "responder/access/write-region-forbids")
			require.GreaterOrEqual(t, len(names[conformance.Pass]), 200)
		},
		"a device that only sends, and shows no completions": func(t *testing.T) {
			b := newBoard(t, 64)
			b.Lacks, b.Reset, b.Post = noResponder, b.Restore, b.Start
			names := runAll(t, b)
			require.Subset(t, names[conformance.Pass], []string{"requester/write/segmented", "requester/gap/same-packets", "requester/stream/lost-middle"})
			require.Contains(t, names[conformance.Unchecked], "requester/ack/partial")
			require.Subset(t, names[conformance.Skip], []string{"responder/write/only", "requester/timeout/off", "requester/atomic/depth"})
		},
		"retries are counted on the wire where completions cannot be seen": func(t *testing.T) {
			b := newBoard(t, 64)
			b.Lacks, b.Post = noResponder, b.Start
			extra := uint8(0)
			b.Setup = func(ctx context.Context, s conformance.Settings) error {
				s.Retries += extra
				return b.Configure(ctx, s)
			}
			r := openBoard(t, b)
			require.Equal(t, conformance.Unchecked, run(t, r, "requester/timeout/exhausted").Outcome)
			extra = 1
			require.Equal(t, conformance.Fail, run(t, r, "requester/timeout/exhausted").Outcome)
			require.Equal(t, "at most 2 resends", run(t, r, "requester/gap/exhausted").Expected)
		},
		"a timer that the case did not set is not held against the device": func(t *testing.T) {
			b := newBoard(t, 64)
			b.Post = b.Start
			b.Setup = func(ctx context.Context, s conformance.Settings) error {
				s.Timeout = 14
				return b.Configure(ctx, s)
			}
			// Only the timer can end this wait. The tester's own request asks for no resend.
			result, err := runScript(t, openBoard(t, b), "post m write 8\nexpect m\ninject write-only ackreq=0\nexpect write-only psn=1")
			require.NoError(t, err)
			require.Equal(t, conformance.Unchecked, result.Outcome, "%v", result)
			require.Contains(t, result.Reason, "ACK timer")
		},
		"a set-up that ignores the PSN gives no verdict": func(t *testing.T) {
			b := newBoard(t, 1<<16)
			b.PSN = 50
			b.Setup = func(ctx context.Context, _ conformance.Settings) error { return b.Restore(ctx) }
			r := openBoard(t, b)
			require.Regexp(t, "^unchecked .*set-up failed.*PSN", run(t, r, "responder/wrap/write").String())
			require.Equal(t, conformance.Pass, run(t, r, "responder/write/only").Outcome)
		},
		"a failure does not spoil the next case": func(t *testing.T) {
			r := openBoard(t, newBoard(t, 1<<16))
			result, err := r.Run(t.Context(), conformance.Case{Script: func(t *conformance.T) {
				q := t.Connect(packet.RC)
				q.Request(conformance.Read(3 * q.MTU()))
				m := q.Request(conformance.Write(8))
				q.Inject(m.Packets...) // after a gap
				q.Expect(m.Responses...)
			}})
			require.NoError(t, err)
			require.Equal(t, conformance.Fail, result.Outcome)
			require.Equal(t, conformance.Pass, run(t, r, "responder/gap/nak").Outcome)
		},
		"nor does one in the middle of a message": func(t *testing.T) {
			r := openBoard(t, newBoard(t, 1<<16))
			result, err := runScript(t, r, "request m write 3*mtu\ninject m[0] m[2]\nexpect m.answer")
			require.NoError(t, err)
			require.Equal(t, conformance.Fail, result.Outcome)
			require.Equal(t, conformance.Pass, run(t, r, "responder/gap/nak").Outcome)
		},
		"a script that ends in the middle of a message is not held against the device": func(t *testing.T) {
			const script = "inject write-first ackreq=1\nexpect ack"
			b := newBoard(t, 1<<16)
			b.Reset = b.Restore
			r := openBoard(t, b)
			result, err := runScript(t, r, script)
			require.NoError(t, err)
			require.Equal(t, conformance.Pass, result.Outcome, "%v", result)
			require.Equal(t, conformance.Pass, run(t, r, "responder/write/only").Outcome)

			result, err = runScript(t, openBoard(t, newBoard(t, 1<<16)), script)
			require.ErrorContains(t, err, "in the middle of a message")
			require.Equal(t, conformance.Pass, result.Outcome, "%v", result)
		},
		"a script that jumps far ahead draws no flood": func(t *testing.T) {
			r, sent := openBoard(t, newBoard(t, 1<<16)), 0
			tester.Mangle(r, func(*packet.Packet) bool { sent++; return true }, nil)
			result, err := runScript(t, r, "request far write 8 psn=5000\ninject far\nexpect nak-sequence psn=0")
			require.NoError(t, err)
			require.Equal(t, conformance.Pass, result.Outcome, "%v", result)
			require.Less(t, sent, 100)
			require.Equal(t, conformance.Pass, run(t, r, "responder/write/only").Outcome)
		},
		"each case can have a reset of its own": func(t *testing.T) {
			b := newBoard(t, 1<<16)
			b.Reset, b.ResetEach = b.Restore, true
			r := openBoard(t, b)
			before := b.Resets
			for range 3 {
				require.Equal(t, conformance.Pass, run(t, r, "responder/write/only").Outcome)
			}
			require.Equal(t, before+2, b.Resets)
		},
		"wrong numbers are named": func(t *testing.T) {
			b := newBoard(t, 1<<16)
			b.RKey ^= 0x55
			_, err := conformance.Open(t.Context(), b.Config())
			require.ErrorContains(t, err, "check the key")
			config := b.Config()
			config.TimeScale = 0.1
			_, err = conformance.Open(t.Context(), config) // the QP has failed
			require.ErrorContains(t, err, "does not acknowledge a WRITE")

			b.Lacks, b.Post, b.SendPSN = noResponder, b.Start, 1
			b.Reset = func(ctx context.Context) error {
				return b.Configure(ctx, conformance.Settings{SendPSN: 9, MTU: b.MTU})
			}
			_, err = conformance.Open(t.Context(), b.Config())
			require.ErrorContains(t, err, "starts with PSN 9")
		},
	})
}

func TestTheCaseThatBreaksADeviceIsTheOneThatFails(t *testing.T) {
	// After a packet with MigReq, the device still sends ACKs, but stores nothing new.
	broken := func(t *testing.T, withReset bool) *conformance.Tester {
		b, stuck := newBoard(t, 1<<16), false
		if withReset {
			b.Reset = func(ctx context.Context) error {
				stuck = false
				return b.Restore(ctx)
			}
		}
		r := openBoard(t, b)
		tester.Mangle(r, func(p *packet.Packet) bool {
			if stuck {
				clear(p.Payload)
			}
			stuck = stuck || p.MigReq
			return true
		}, nil)
		return r
	}
	tester.Together(t, map[string]func(*testing.T){
		"with a reset, the next is not blamed": func(t *testing.T) {
			r := broken(t, true)
			result := run(t, r, "responder/header/migreq")
			require.Equal(t, conformance.Fail, result.Outcome)
			require.Contains(t, result.Expected, "still works after the case")
			require.Equal(t, conformance.Pass, run(t, r, "responder/write/only").Outcome)
		},
		"without one, the run stops": func(t *testing.T) {
			result, err := broken(t, false).Run(t.Context(), tester.CaseNamed(t, "responder/header/migreq"))
			require.Equal(t, conformance.Fail, result.Outcome)
			require.ErrorContains(t, err, "no longer answers")
		},
		"a failed set-up is no verdict": func(t *testing.T) {
			r := openBoard(t, newBoard(t, 1<<16))
			tester.Mangle(r, nil, func(p *packet.Packet) bool {
				p.AETH.Syndrome = packet.NAKSequence
				return true
			})
			result, err := r.Run(t.Context(), tester.CaseNamed(t, "responder/gap/nak"))
			require.Equal(t, conformance.Unchecked, result.Outcome)
			require.ErrorContains(t, err, "the set-up failed")
		},
	})
}

// streaming returns a board that sends WRITEs by itself, from its first reset on.
func streaming(t *testing.T) *board.Board {
	b := newBoard(t, 64)
	var sending sync.WaitGroup
	stop := func() {}
	t.Cleanup(func() { stop() })
	b.Streams = true
	b.Reset = func(context.Context) error {
		stop()
		err := b.Configure(t.Context(), conformance.Settings{SendPSN: b.SendPSN, MTU: b.MTU, Timeout: 16, Retries: 7})
		ctx, cancel := context.WithCancel(t.Context())
		stop = func() { cancel(); sending.Wait() }
		sending.Go(func() {
			for outstanding := 0; ctx.Err() == nil; time.Sleep(time.Millisecond) {
				if status, _ := b.NextStatus(ctx); status == conformance.Success {
					outstanding--
				}
				if outstanding < 3 {
					outstanding++
					assert.NoError(t, b.Start(ctx, conformance.Posting{Work: conformance.Write(3*b.MTU + 5), VA: 0x1000, RKey: 7}))
				}
			}
		})
		return err
	}
	return b
}

func TestADeviceThatStreams(t *testing.T) {
	tester.Together(t, map[string]func(*testing.T){
		"passes the stream cases, and gets no other": func(t *testing.T) {
			names := runAll(t, streaming(t))
			require.Len(t, names[conformance.Pass], 7)
			require.Empty(t, names[conformance.Unchecked])
			for _, name := range names[conformance.Pass] {
				require.True(t, strings.HasPrefix(name, "requester/stream/"), name)
			}
		},
		"passes a random run": func(t *testing.T) {
			summary, err := random.Run(t.Context(), openBoard(t, streaming(t)), random.Options{Count: 6, Seed: 1})
			require.NoError(t, err)
			require.Equal(t, 6, summary.Passed, "%v", summary.Result)
			require.NotZero(t, summary.Coverage[0].Counts["gap"])
		},
		"is caught resuming with a First": func(t *testing.T) {
			r, lost := openBoard(t, streaming(t)), packet.MaxPSN
			tester.Mangle(r, func(p *packet.Packet) bool {
				if p.AETH.Syndrome == packet.NAKSequence {
					lost = p.PSN
				}
				return true
			}, func(p *packet.Packet) bool {
				if p.PSN == lost && p.Opcode == packet.RCWriteMiddle {
					p.Opcode = packet.RCWriteFirst
				}
				return true
			})
			result := run(t, r, "requester/stream/lost-middle")
			require.Regexp(t, "sent again: RC WRITE Middle.* <> .*WRITE First", result.Expected+" <> "+result.Actual)
			lost = packet.MaxPSN
			require.Equal(t, conformance.Pass, run(t, r, "requester/stream/lost-last").Outcome)
		},
	})
}
