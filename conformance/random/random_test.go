package random

import (
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/conformance"
	"github.com/gorxe/gorxe/conformance/script"
	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/agent/native"
	"github.com/gorxe/gorxe/internal/testing/board"
	"github.com/gorxe/gorxe/internal/testing/testnet"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
)

var everything = abilities{
	answers: []operation{opWrite, opWriteImm, opSend, opSendImm, opRead, opFetchAdd, opCompareSwap},
	sends:   []operation{opWrite, opWriteImm, opSend, opSendImm, opRead, opFetchAdd, opCompareSwap},
	plain:   geometry{mtu: 1024, length: 16384}, others: []geometry{{mtu: 256, length: 4096}, {mtu: 4096, length: 65536}},
	maxDepth: maxDepth, setsPSN: true, hasTimer: true, sight: sight{memory: true, receives: true},
}

func draw(i int, device *abilities) sequence {
	return generate(rand.New(rand.NewPCG(1, uint64(i))), device)
}

func TestEverySequenceIsACaseAndSoIsEachSimplerOne(t *testing.T) {
	tiny := abilities{answers: []operation{opWrite, opRead, opFetchAdd}, plain: geometry{mtu: 4096, base: 0xff8, length: 64}, maxDepth: 1}
	for _, device := range []*abilities{&everything, &tiny, {streams: true}} {
		for i := range 300 {
			s := draw(i, device)
			require.Equal(t, s, draw(i, device))
			all := []sequence{s}
			if i < 10 {
				all = append(all, s.simpler()...)
			}
			for _, s := range all {
				text := write(s, longTimeout).text()
				_, err := script.Cases("f", strings.NewReader(text))
				require.NoError(t, err, text)
				for _, step := range s.steps {
					require.True(t, s.role != asResponder || step.offset+step.length <= s.length, text)
				}
			}
		}
	}
}

func TestSequencesReachEveryCellThatAppliesAndNoOther(t *testing.T) {
	covered := tally{}
	for i := range 20000 {
		covered.add(write(draw(i, &everything), longTimeout).covered)
	}
	for at := range covered {
		require.True(t, applies(at), "%+v", at)
	}
	rows := covered.rows()
	require.Len(t, rows, 2*(5*5+2))
	for _, row := range rows {
		require.NotContains(t, slices.Collect(maps.Values(row.Counts)), 0, "%+v", row)
	}
}

func TestTheModelAsksNothingThatTheProtocolLeavesOpen(t *testing.T) {
	read, late := step{op: opRead, length: 8}, step{op: opSend, length: 1, disturbance: lateDuplicate}
	for want, steps := range map[string][]step{
		"exchange a;request b write 8 at=4;exchange b":                 {read, {op: opWrite, length: 8, offset: 4, joins: true}},
		"request b write 8 at=8;inject a b;expect a.answer b.answer":   {read, {op: opWrite, length: 8, offset: 8, joins: true}},
		"exchange a;request b read 8 at=0;exchange b":                  {read, {op: opRead, length: 8, joins: true}},
		"exchange b;request c send 1;repeat b;exchange c":              {read, {op: opWrite, length: 1}, late},
		"read 8 at=0;exchange b;request c send 1;repeat b;exchange c":  {read, read, {op: opSend, length: 1, disturbance: lateDuplicate, back: 1}},
		"resume a.answer[1:];request b send 1;exchange b":              {{op: opRead, length: 512, disturbance: resumed}, late},
		"inject a[0] a[2];expect nak-sequence psn=a[1];inject a[1:3];": {{op: opWrite, length: 600, disturbance: gap, packet: 1}},
	} {
		s := sequence{role: asResponder, geometry: geometry{mtu: 256}, depth: 1, steps: steps}
		require.Contains(t, strings.Join(write(s, 0).lines, ";"), want)
	}
}

func TestShrinkKeepsOnlyWhatMatters(t *testing.T) {
	fails := func(s sequence) bool {
		return slices.ContainsFunc(write(s, 0).covered, func(c cell) bool { return c.op == opFetchAdd && c.disturbance == lateDuplicate })
	}
	shrunk := 0
	for i := range 300 {
		if smallest := draw(i, &everything); fails(smallest) {
			shrink(smallest, func(s sequence) bool {
				if fails(s) {
					smallest = s
				}
				return fails(s)
			})
			require.Len(t, smallest.steps, 2, write(smallest, 0).text())
			shrunk++
		}
	}
	require.Greater(t, shrunk, 10)
}

func open(t *testing.T, config conformance.Config) *tester.Tester {
	config.CaptureDir = t.TempDir()
	r, err := conformance.Open(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func requirePasses(t *testing.T, r *tester.Tester, count int) Summary {
	summary, err := Run(t.Context(), r, Options{Count: count, Seed: 1})
	require.NoError(t, err)
	require.Equal(t, count, summary.Passed, "%v", summary.Result)
	left, err := os.ReadDir(r.Config.CaptureDir)
	require.NoError(t, err)
	require.Empty(t, left)
	return summary
}

func TestGorxePasses(t *testing.T) {
	for _, fast := range []bool{false, true} {
		requirePasses(t, open(t, conformance.Config{Addr: testnet.Addr(t), DeviceAddr: testnet.Addr(t), FastRecovery: fast}), 200)
	}
}

func newBoard(t *testing.T, length int, wrap func(agent.Verbs) agent.Verbs) *board.Board {
	addr := testnet.Addr(t)
	device, err := rxe.Open(rxe.Config{Addr: addr, Recovery: rxe.RecoveryClassic})
	require.NoError(t, err)
	verbs := native.Open(device)
	t.Cleanup(func() { require.NoError(t, errors.Join(verbs.Close(), device.Close())) })
	return board.New(t, wrap(verbs), addr, testnet.Addr(t), length)
}

func unchanged(v agent.Verbs) agent.Verbs { return v }

func TestAFixedQPPasses(t *testing.T) {
	t.Run("with no reset", func(t *testing.T) {
		t.Parallel()
		requirePasses(t, open(t, newBoard(t, 100001, unchanged).Config()), 100)
	})
	t.Run("with a tiny region and only WRITE", func(t *testing.T) {
		t.Parallel()
		b := newBoard(t, 64, unchanged)
		b.Lacks = []packet.Operation{packet.OpSend, packet.OpRead, packet.OpFetchAdd, packet.OpCompareSwap}
		require.Len(t, requirePasses(t, open(t, b.Config()), 30).Coverage, 5)
	})
	t.Run("with every command", func(t *testing.T) {
		t.Parallel()
		b := newBoard(t, 1<<16, unchanged)
		b.Equip()
		b.ResetEach = true // that posts its receives again
		coverage := requirePasses(t, open(t, b.Config()), 20).Coverage
		require.Equal(t, asRequester, coverage[len(coverage)-1].Role)
	})
}

// shortSender is a device that leaves out the last byte of a message of exactly three packets.
type shortSender struct{ agent.Verbs }

func (v shortSender) PostSend(q agent.QPHandle, wrs []agent.SendWR) error {
	if sges := wrs[0].SGEs; len(sges) > 0 && sges[0].Length == 3*512 {
		sges[0].Length--
	}
	return v.Verbs.PostSend(q, wrs)
}

func TestAFailureIsShrunkAndSavedAndFailsAgain(t *testing.T) {
	t.Parallel()
	b := newBoard(t, 64, func(v agent.Verbs) agent.Verbs { return shortSender{v} })
	b.Lacks, b.Reset, b.Post = []packet.Operation{packet.OpWrite}, b.Restore, b.Start
	r := open(t, b.Config())
	summary, err := Run(t.Context(), r, Options{Count: 500, Seed: 1})
	require.NoError(t, err)
	failure := summary.Result
	require.Equal(t, tester.Fail, failure.Outcome)
	require.Regexp(t, `\n  post a \w+ 1536\n  serve a\n$`, failure.Script)
	require.FileExists(t, failure.Capture)

	saved, err := os.Open(filepath.Join(r.Config.CaptureDir, tester.FileName(failure.Name)+".case"))
	require.NoError(t, err)
	defer saved.Close()
	cases, err := script.Cases(saved.Name(), saved)
	require.NoError(t, err)
	again, err := r.Run(t.Context(), cases[0])
	require.NoError(t, err)
	require.Equal(t, []string{failure.Line, failure.Actual}, []string{again.Line, again.Actual})
}
