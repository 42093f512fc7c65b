package learn

import (
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/rxe"
)

// Settings are what a reader may change.
type Settings struct {
	MTU      int
	Timeout  qp.Timeout
	Recovery rxe.Recovery
	MarkKiB  int // how much the switch queues before it marks packets; 0 for never
	Answer   int // to a challenge that is a question; 0 for none
	Faults   Faults
}

// A SettingError is a mistake in the settings that were asked for.
type SettingError struct{ error }

// A knob is a setting that is chosen from a list.
type knob struct {
	name, label string
	choices     []ladder.Choice
	get         func(Settings) string
	set         func(s *Settings, choice int)
}

// newKnob returns the knob for a field, which may have any of the values.
func newKnob[T ~int | ~uint8 | ~string](name, label string, field func(*Settings) *T, text func(T) string, values ...T) *knob {
	k := &knob{
		name: name, label: label,
		get: func(s Settings) string { return fmt.Sprint(*field(&s)) },
		set: func(s *Settings, choice int) { *field(s) = values[choice] },
	}
	for _, v := range values {
		k.choices = append(k.choices, ladder.Choice{Text: text(v), Value: fmt.Sprint(v)})
	}
	return k
}

var (
	mtuKnob     = newKnob("mtu", "MTU", func(s *Settings) *int { return &s.MTU }, strconv.Itoa, 256, 512, 1024, 2048, 4096)
	timeoutKnob = newKnob("timeout", "ACK timeout", func(s *Settings) *qp.Timeout { return &s.Timeout }, func(code qp.Timeout) string {
		if code == 0 {
			return "never"
		}
		return ladder.Round(code.Duration()).String()
	}, 1, 8, 14, 20, 0)

	usualKnobs = []*knob{mtuKnob, timeoutKnob}
)

// defaults returns the settings that the lesson was written for.
func (l *Lesson) defaults() Settings {
	return Settings{MTU: 1024, Timeout: 14, Recovery: rxe.RecoveryClassic, MarkKiB: 128, Faults: l.faults}
}

// The parameters of a query, beside those of the knobs.
const (
	faultsParameter = "faults"
	fromParameter   = "from" // the query of the run whose packet numbers the faults use, if not this one's
)

// parse reads a query. If its faults go by the packet numbers of another run, numbering is that run's settings.
func (l *Lesson) parse(query string) (s Settings, numbering *Settings, err error) {
	values, err := parseQuery(query)
	if err != nil {
		return s, nil, err
	}
	from, follows := values[fromParameter]
	delete(values, fromParameter)
	if s, err = l.settings(values); err != nil {
		return s, nil, err
	}
	if _, given := values[faultsParameter]; given && !follows {
		return s, nil, nil
	}
	// With no "from", these are the lesson's own faults, and so its own numbers.
	if values, err = parseQuery(from); err != nil {
		return s, nil, err
	}
	earlier, err := l.settings(values)
	return s, &earlier, err
}

func parseQuery(query string) (map[string]string, error) {
	lists, err := url.ParseQuery(query)
	if err != nil {
		return nil, fmt.Errorf("%w; write settings as in mtu=512&faults=drop:2", err)
	}
	values := map[string]string{}
	for name, list := range lists {
		if len(list) > 1 && name != faultsParameter {
			return nil, fmt.Errorf("%q is given %d times; keep one", name, len(list))
		}
		values[name] = strings.Join(list, ",")
	}
	return values, nil
}

func (l *Lesson) settings(values map[string]string) (s Settings, err error) {
	s = l.defaults()
	for _, name := range slices.Sorted(maps.Keys(values)) {
		i := slices.IndexFunc(l.knobs, func(k *knob) bool { return k.name == name })
		switch {
		case i >= 0:
			err = l.knobs[i].choose(&s, values[name])
		case name == faultsParameter && !l.sealed:
			s.Faults, err = parseFaults(values[name])
		default:
			err = l.noSetting(name)
		}
		if err != nil {
			return s, err
		}
	}
	return s, nil
}

func (l *Lesson) noSetting(name string) error {
	return fmt.Errorf("lesson %s has no setting %q; it has %s", l.Name, name, strings.Join(l.parameters(), ", "))
}

// tracking matches the parameters that mail and social sites add to a link, such as utm_source and fbclid.
var tracking = regexp.MustCompile(`_|clid$`)

// withoutUnknown takes out of a query what the lesson has no use for, so that a link
// works however it was passed on. What may be a mistyped setting gets a notice.
func (l *Lesson) withoutUnknown(query string) (known string, notices []string) {
	var kept []string
	for item := range strings.SplitSeq(query, "&") {
		name, _, _ := strings.Cut(item, "=")
		switch {
		case name == fromParameter || slices.Contains(l.parameters(), name):
			kept = append(kept, item)
		case name != "" && !tracking.MatchString(name):
			notices = append(notices, sentence(l.noSetting(name))+" This run is made without it.")
		}
	}
	return strings.Join(kept, "&"), notices
}

func (k *knob) choose(s *Settings, value string) error {
	var values []string
	for i, choice := range k.choices {
		if choice.Value == value {
			k.set(s, i)
			return nil
		}
		values = append(values, choice.Value)
	}
	return fmt.Errorf("the value of %s is %q; it must be one of %s", k.name, value, strings.Join(values, ", "))
}

func (l *Lesson) parameters() (names []string) {
	for _, k := range l.knobs {
		names = append(names, k.name)
	}
	if !l.sealed {
		names = append(names, faultsParameter)
	}
	return names
}

// query is the opposite of parse.
func (l *Lesson) query(s Settings) string {
	var items []string
	for _, k := range l.knobs {
		items = append(items, k.name+"="+k.get(s))
	}
	if !l.sealed {
		items = append(items, faultsParameter+"="+s.Faults.String())
	}
	return strings.Join(items, "&")
}
