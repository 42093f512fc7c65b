package learn

import (
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/draw/ladder"
)

// wording returns what a lesson's page says, but for its table of state and its headers, which have keys of their own.
func wording(r *Run) string {
	page := Served.page(r)
	parts := []string{page.Title, story(r)}
	for _, b := range slices.Concat(page.Above, page.Below) {
		parts = slices.Concat(parts, b.Paragraphs, b.Items, []string{b.Hint})
		for _, term := range b.Terms {
			parts = append(parts, term.Meaning)
		}
	}
	for _, k := range r.lesson.knobs {
		parts = append(parts, k.label)
	}
	return strings.Join(parts, "\n")
}

func finder(terms []ladder.Term) *regexp.Regexp {
	var patterns []string
	for _, term := range slices.Backward(terms) {
		patterns = append(patterns, term.Pattern)
	}
	return regexp.MustCompile(`\b(?:` + strings.Join(patterns, "|") + `)\b`)
}

var (
	common   = regexp.MustCompile(`\b(TCP|UDP|IP|IDs?|AI|NFS|FILE)\b`) // to a programmer who is new to RDMA
	capitals = regexp.MustCompile(`\b[A-Z][A-Z_]+s?\b`)
)

func TestTermsAreIntroducedWhereTheyFirstAppear(t *testing.T) {
	var known []ladder.Term
	for _, l := range Lessons {
		text := wording(play(t, l.Name, ""))
		known = append(known, l.terms...)
		unexplained := common.ReplaceAllString(finder(known).ReplaceAllString(text, ""), "")
		require.Empty(t, capitals.FindAllString(unexplained, -1), "%s does not introduce these", l.Name)
		if later := glossary()[len(known):]; len(later) > 0 {
			require.Empty(t, finder(later).FindAllString(unexplained, -1), "%s uses these before they are introduced", l.Name)
		}
	}
}

func TestCallsCompileAgainstLibibverbs(t *testing.T) {
	compile := func(source string) (string, error) {
		cc := exec.Command("cc", "-fsyntax-only", "-Wall", "-Werror", "-xc", "-")
		cc.Stdin = strings.NewReader(source)
		out, err := cc.CombinedOutput()
		return string(out), err
	}
	source := `#include <arpa/inet.h>
#include <assert.h>
#include <rdma/rdma_cma.h>
struct ibv_context *context; struct ibv_pd *pd; struct ibv_mr *mr; struct ibv_mw *mw; struct ibv_cq *cq; struct ibv_qp *qp; struct ibv_ah *ah;
struct rdma_event_channel *channel; struct rdma_cm_id *id; struct rdma_cm_event *event; struct rdma_conn_param conn_param;
struct ibv_qp_init_attr qp_init; struct sockaddr *address; union ibv_gid peer_gid; int gid_index; void *buffer; size_t size;
`
	if out, err := compile(source); err != nil {
		t.Skipf("needs a C compiler and the headers of librdmacm: %v %s", err, out)
	}
	calls := map[string]bool{}
	for _, l := range Lessons {
		if l.sealed {
			continue
		}
		for _, query := range []string{"", "faults=drop:1,drop:2,drop:3,drop:4,drop:5,drop:6,drop:7,drop:8"} {
			for _, step := range play(t, l.Name, query).ladder.Steps {
				calls[step.Detail.Code] = true
				require.True(t, step.Code != "" || !regexp.MustCompile(`^(posts|completion)`).MatchString(step.Label), "%s: %s has no call", l.Name, step.Label)
			}
		}
	}
	require.Greater(t, len(calls), 30)
	out, err := compile(source + "void calls(void) {{\n" + strings.Join(slices.Collect(maps.Keys(calls)), "\n}{\n") + "\n}}\n")
	require.NoError(t, err, out)
}
