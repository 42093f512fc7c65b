package requester

import (
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/transport/peer"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/trace"
)

// A device that is not gorxe drops the segments of a GSO send if the path has changed their IPv4 IDs, which the ICRC
// covers. Only an RC requester can detect that, and resend:
//  1. startTrial sends a few packets as one GSO send. A plain packet follows, so that their loss causes a NAK.
//  2. advanceTrial takes their ACK as proof that GSO works, and new packets then go by GSO. Resends never do.
//  3. suspendOffload stops using GSO at any loss. The next trial decides whether GSO was the cause.

// A trial is a range of packets that were sent by GSO, and whose ACK is awaited.
type trial struct {
	stage    trialStage
	from, to work.Seq
	spoiled  bool // a probe has sent one of them again, so their ACK proves nothing
}

type trialStage uint8

const (
	noTrial trialStage = iota
	trying
	// confirming comes after a successful trial, and lasts until GSO has carried more packets than a trial does.
	confirming
)

func (tr *trial) sentAgain(at work.Seq) { tr.spoiled = tr.spoiled || at >= tr.from }

// offload lets a burst of new packets go by GSO, or starts a trial with it.
func (f *fastRecovery) offload(t *turn.Turn, b burst) {
	canRepair := f.r.qp.Attr.RetryCount > 0 && f.r.qp.Attr.Timeout != 0
	switch proof := &f.peer.Proof; {
	case !canRepair:
	case proof.Holds():
		t.Out.AllowGSO(b.first, len(t.Out.Packets))
	case f.peer.IsForeign() && proof.MayTry(t.Now):
		f.startTrial(t, b)
	}
}

func (f *fastRecovery) startTrial(t *turn.Turn, b burst) {
	packets := t.Out.Packets
	for from := b.first; from+peer.TrialPackets < len(packets); from++ {
		to := from + peer.TrialPackets
		if haveOneLength(packets[from:to]) {
			t.Out.AllowGSO(from, to)
			f.trial = trial{stage: trying, from: f.r.seqOf(packets[from].PSN()), to: f.r.seqOf(packets[to].PSN())}
			f.peer.Proof.StartTrial(t.Now)
			f.r.note(t, trace.OffloadTried, f.trial.from, 0, "")
			return
		}
	}
}

func haveOneLength(packets []link.Packet) bool {
	for i := range packets {
		if len(packets[i].Data) != len(packets[0].Data) {
			return false
		}
	}
	return true
}

// advanceTrial is called after progress.
func (f *fastRecovery) advanceTrial() {
	const enough = 16 // packets
	switch {
	case f.trial.stage == noTrial || f.r.unacked < f.trial.to:
	case f.trial.spoiled:
		f.endTrial()
	case f.trial.stage == trying:
		f.peer.Proof.EndTrial(true)
		f.trial = trial{stage: confirming, from: f.r.sent, to: f.r.sent + enough}
	default:
		f.peer.Proof.Confirm()
		f.endTrial()
	}
}

// suspendOffload is called after a loss. It reports whether a trial was under way.
func (f *fastRecovery) suspendOffload(t *turn.Turn) (wasTrying bool) {
	wasTrying = f.trial.stage == trying
	if wasTrying {
		f.r.note(t, trace.OffloadTrialLost, f.r.unacked, 0, "")
	}
	f.peer.Proof.Withdraw()
	return wasTrying
}

func (f *fastRecovery) endTrial() {
	if f.trial.stage == trying {
		f.peer.Proof.EndTrial(false)
	}
	f.trial = trial{}
}
