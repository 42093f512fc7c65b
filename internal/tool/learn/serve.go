package learn

import (
	"bytes"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/qp"
)

// Handler serves each lesson at /NAME. It keeps nothing between requests: the
// settings are in the query, so Back undoes a change and a link repeats a run.
func Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", http.RedirectHandler("/"+Lessons[0].Name, http.StatusFound))
	mux.HandleFunc("GET /{lesson}", serveLesson)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !isLoopback(r.Host) { // a web site can point a name of its own at 127.0.0.1
			http.Error(w, "open this page as localhost or 127.0.0.1", http.StatusForbidden)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

func isLoopback(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	addr, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && addr.IsLoopback()
}

func serveLesson(w http.ResponseWriter, r *http.Request) {
	lesson, err := Find(r.PathValue("lesson"))
	if err != nil {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	settings, err := parseSettings(r.URL.Query(), lesson.Defaults())
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	var html bytes.Buffer
	run, err := lesson.Play(settings)
	if err == nil {
		err = run.livePage().WriteHTML(&html)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_, _ = html.WriteTo(w) // the browser has gone away
}

const maxFaults = 32

var (
	mtus     = []int{256, 512, 1024, 2048, 4096}
	timeouts = []qp.Timeout{1, 8, 14, 20, 0}
	harms    = []harm{{fault.Drop, "drop", "Drop", "d"}, {fault.Duplicate, "duplicate", "Duplicate", "u"}, {fault.Corrupt, "corrupt", "Corrupt", "c"}}
)

type harm struct {
	action           fault.Action
	name, label, key string
}

func harmOf(action fault.Action) harm {
	return harms[slices.IndexFunc(harms, func(h harm) bool { return h.action == action })]
}

func parseSettings(query url.Values, s Settings) (_ Settings, err error) {
	if s.MTU, err = parseChoice(query, "mtu", mtus, s.MTU); err != nil {
		return s, err
	}
	if s.Timeout, err = parseChoice(query, "timeout", timeouts, s.Timeout); err != nil || !query.Has("faults") {
		return s, err
	}
	s.Faults = Faults{}
	for item := range strings.FieldsFuncSeq(query.Get("faults"), func(r rune) bool { return r == ',' }) {
		name, digits, _ := strings.Cut(item, ":")
		number, err := strconv.Atoi(digits)
		i := slices.IndexFunc(harms, func(h harm) bool { return h.name == name })
		if err != nil || number < 1 || i < 0 {
			return s, fmt.Errorf("faults has %q; give drop, duplicate or corrupt and a packet's number, as in drop:2", item)
		}
		if s.Faults[number] = harms[i].action; len(s.Faults) > maxFaults {
			return s, fmt.Errorf("a run may have %d faults at most; go back and undo some", maxFaults)
		}
	}
	return s, nil
}

func parseChoice[T int | qp.Timeout](query url.Values, name string, choices []T, otherwise T) (T, error) {
	if !query.Has(name) {
		return otherwise, nil
	}
	for _, choice := range choices {
		if strconv.Itoa(int(choice)) == query.Get(name) {
			return choice, nil
		}
	}
	return otherwise, fmt.Errorf("%s is %q; it must be one of %d", name, query.Get(name), choices)
}

func (f Faults) String() string {
	var items []string
	for _, number := range slices.Sorted(maps.Keys(f)) {
		items = append(items, fmt.Sprintf("%s:%d", harmOf(f[number]).name, number))
	}
	return strings.Join(items, ",")
}

// toggled returns the address of the run with one fault added or, if it is there, removed.
func (r *Run) toggled(number int, action fault.Action) string {
	faults := Faults{number: action}
	for n, other := range r.settings.Faults {
		if n != number {
			faults[n] = other
		} else if other == action {
			delete(faults, n)
		}
	}
	return fmt.Sprintf("/%s?mtu=%d&timeout=%d&faults=%v", r.lesson.Name, r.settings.MTU, r.settings.Timeout, faults)
}

// livePage is Page with the links and controls that need a server.
func (r *Run) livePage() *ladder.Page {
	page, faults := r.Page(), r.settings.Faults
	for _, l := range Lessons {
		page.Menu = append(page.Menu, ladder.Link{Text: l.Title, URL: "/" + l.Name, Current: l == r.lesson})
	}
	mtu := ladder.Control{Name: "mtu", Label: "MTU", Value: strconv.Itoa(r.settings.MTU)}
	for _, size := range mtus {
		mtu.Choices = append(mtu.Choices, ladder.Choice{Text: strconv.Itoa(size), Value: strconv.Itoa(size)})
	}
	timeout := ladder.Control{Name: "timeout", Label: "ACK timeout", Value: strconv.Itoa(int(r.settings.Timeout))}
	for _, code := range timeouts {
		text := "never"
		if code != 0 {
			text = ladder.Round(code.Duration()).String()
		}
		timeout.Choices = append(timeout.Choices, ladder.Choice{Text: text, Value: strconv.Itoa(int(code))})
	}
	page.Controls, page.Kept = []ladder.Control{mtu, timeout}, []ladder.Choice{{Text: "faults", Value: faults.String()}}
	for _, number := range slices.Sorted(maps.Keys(faults)) {
		page.Changes = append(page.Changes, ladder.Link{Text: fmt.Sprintf("%s packet %d", harmOf(faults[number]).name, number), URL: r.toggled(number, faults[number])})
	}
	for i, p := range r.packets {
		detail := r.ladder.Steps[p.step].Detail
		for _, h := range harms {
			link := ladder.Link{Text: h.label, Key: h.key, URL: r.toggled(i+1, h.action), Current: faults[i+1] == h.action}
			if link.Current {
				link.Text = "Undo " + h.name
			}
			detail.Actions = append(detail.Actions, link)
		}
	}
	return page
}
