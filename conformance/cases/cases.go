// Package cases is the built-in suite: scripts in the *.case files, and Go where a case needs loops or choices.
package cases

import (
	"bytes"
	"cmp"
	"embed"
	"io/fs"
	"path"
	"slices"
	"sync"

	"github.com/gorxe/gorxe/conformance/script"
	"github.com/gorxe/gorxe/conformance/tester"
)

// A goCase can be written without the names of its fields.
type goCase tester.Case

//go:embed *.case
var caseFiles embed.FS

// builtinScripts returns the part of the suite that is text. A test shows that it cannot panic.
var builtinScripts = sync.OnceValue(func() (all []*script.Script) {
	names, _ := fs.Glob(caseFiles, "*")
	for _, name := range names {
		text, _ := caseFiles.ReadFile(name)
		scripts, err := script.Parse("conformance/cases/"+name, bytes.NewReader(text))
		if err != nil {
			panic(err)
		}
		all = append(all, scripts...)
	}
	return all
})

// All returns the built-in suite.
func All() []tester.Case {
	inGo := slices.Concat(
		responderMessageCases(), responderHeaderCases(), responderIPCases(), responderSequenceCases(), responderReadCases(),
		responderAtomicCases(), responderInvalidCases(), responderAccessCases(), windowCases(),
		requesterMessageCases(), sentHeaderCases("requester", "request", requests), requesterAckCases(), requesterRetryCases(), requesterReadCases(), streamCases(),
		stateCases(), ucCases(), udCases(), cmPassiveCases(), cmActiveCases(), cnpCases(),
	)
	var cases []tester.Case
	for _, s := range builtinScripts() {
		cases = append(cases, s.Case)
	}
	// Each group stays together, where its first case in Go is, and starts with its scripts.
	places := map[string]int{}
	for i, c := range slices.Backward(inGo) {
		places[path.Dir(c.Name)] = i
	}
	for _, c := range inGo {
		cases = append(cases, tester.Case(c))
	}
	slices.SortStableFunc(cases, func(a, b tester.Case) int { return cmp.Compare(places[path.Dir(a.Name)], places[path.Dir(b.Name)]) })
	return cases
}

// ScriptOf returns the text of a built-in case, or "" if it is written in Go or there is none.
func ScriptOf(name string) string {
	for _, s := range builtinScripts() {
		if s.Name == name {
			return s.Text
		}
	}
	return ""
}

// Where the rules come from. Except for Annex A17, they were not checked against the
// specification, but rest on two independent implementations in Linux, under drivers/infiniband:
// sw/rxe, and hw/qib, which ran the same transport for QLogic's adapters. Any other clause
// number appears only where that code quotes it.
const (
	fromFilter      = "rxe_recv.c hdr_check"
	fromKeys        = "rxe_recv.c check_keys"
	fromICRC        = "Annex A17, CA17-22; rxe_icrc.c rxe_icrc_hdr"
	fromIPHeader    = "Annex A17, CA17-7; rxe_net.c prepare4; captures of ConnectX adapters"
	fromExecute     = "rxe_resp.c execute; qib_rc.c qib_rc_rcv"
	fromZeroLength  = "rxe_resp.c check_rkey, quoting C9-88; qib_rc.c qib_rc_rcv"
	fromAcknowledge = "rxe_resp.c acknowledge and prepare_ack_packet; qib_rc.c qib_make_rc_ack"
	fromPSN         = "rxe_resp.c check_psn; qib_rc.c qib_rc_rcv_error"
	fromDuplicate   = "rxe_resp.c duplicate_request; qib_rc.c qib_rc_rcv_error"
	fromResource    = "rxe_resp.c check_resource; qib_rc.c qib_rc_rcv"
	fromReadReply   = "rxe_resp.c read_reply; qib_rc.c qib_make_rc_ack"
	fromAtomic      = "rxe_resp.c atomic_reply; qib_rc.c qib_make_rc_ack"
	fromOrder       = "rxe_resp.c check_op_seq; qib_rc.c qib_rc_rcv"
	fromLength      = "rxe_resp.c rxe_resp_check_length and check_rkey; qib_rc.c qib_rc_rcv"
	fromRKey        = "rxe_resp.c check_rkey; qib_rc.c qib_rc_rcv"
	fromQPAccess    = "rxe_resp.c check_op_valid; qib_rc.c qib_rc_rcv"
	fromWindows     = "ibv_bind_mw(3); rxe_resp.c check_rkey"
	fromRequest     = "rxe_req.c init_req_packet; qib_rc.c qib_make_rc_req"
	fromResponse    = "rxe_comp.c check_psn and check_ack; qib_rc.c do_rc_ack"
	fromRetry       = "rxe_comp.c rxe_completer; qib_rc.c qib_restart_rc"
	fromResend      = "rxe_req.c req_retry; qib_rc.c qib_make_rc_req"
	fromRNR         = "rxe_comp.c rxe_completer; qib_rc.c do_rc_ack"
	fromFence       = "rxe_req.c rxe_wqe_is_fenced, quoting 10.8.3.3; qib_rc.c qib_make_rc_req"
	fromStateFilter = "rxe_recv.c check_type_state"
	fromFlush       = "rxe_comp.c flush_send_queue; rxe_resp.c flush_recv_queue"
	fromSQE         = "core/verbs.c qp_state_table; ipoib_ib.c ipoib_qp_state_validate_work"
	fromUC          = "rxe_resp.c check_psn and check_op_seq; qib_uc.c qib_uc_rcv"
	fromCNP         = `Mellanox's article "RoCEv2 CNP Packet Format Example"`
)
