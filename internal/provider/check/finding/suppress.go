package finding

import (
	"errors"
	"fmt"
	"hash/maphash"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// A Suppression is one line of a file of --check-suppress. It hides the findings of a rule that have some name in their stacks.
type Suppression struct {
	source         string // such as "qemu.supp:3"
	rule           Rule
	pattern        string
	function, path *regexp.Regexp
}

const anyRule Rule = "*"

// ParseSuppressions reads the lines of a file. The error has the first few mistakes, each with its line.
func ParseSuppressions(file string, lines []string) ([]*Suppression, error) {
	const mostMistakes = 5
	var list []*Suppression
	var mistakes []error
	for i, line := range lines {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		s, err := parseSuppression(words)
		if err != nil {
			mistakes = append(mistakes, fmt.Errorf("%s, line %d: %w", file, i+1, err))
			if len(mistakes) == mostMistakes {
				break
			}
			continue
		}
		s.source = fmt.Sprintf("%s:%d", file, i+1)
		list = append(list, s)
	}
	return list, errors.Join(mistakes...)
}

// decorated matches the patterns that are a name with something more, as a finding or a shell would have it.
var decorated = regexp.MustCompile(`^["'“‘]|:\d+$|\+0x[0-9a-f]+\)?$|[,;]$`)

func parseSuppression(words []string) (*Suppression, error) {
	const example = "write a rule, a space and a pattern, as in `buffer-changed send_page*`"
	s := &Suppression{rule: Rule(words[0]), pattern: words[len(words)-1]}
	_, unknown := ParseRule(words[0])
	switch {
	case len(words) == 1:
		return nil, fmt.Errorf("%.80q stands alone; %s", words[0], example)
	case unknown != nil && s.rule != anyRule:
		return nil, unknown
	case len(words) > 2:
		return nil, fmt.Errorf("%.80q follows the pattern; give each pattern a line, write * for a space in a name, and start a comment with #", words[2])
	case !utf8.ValidString(s.pattern):
		return nil, errors.New("the pattern is not in UTF-8; save the file as UTF-8")
	case decorated.MatchString(s.pattern):
		return nil, fmt.Errorf("%.80q would match nothing; give only the name of a function, source file or library, "+
			"with no quotes, comma, line number or offset", s.pattern)
	}
	// A pattern with no slash is about a file's name, and not its folders. A library's version may be left out.
	star := `[^/]*`
	if strings.Contains(s.pattern, "/") {
		star = `.*`
	}
	quoted := regexp.QuoteMeta(s.pattern)
	s.function = regexp.MustCompile(`^` + strings.ReplaceAll(quoted, `\*`, `.*`) + `$`)
	s.path = regexp.MustCompile(`(^|/)` + strings.ReplaceAll(quoted, `\*`, star) + `(\.\d+)*$`)
	return s, nil
}

func (s *Suppression) covers(rule Rule) bool { return s.rule == rule || s.rule == anyRule }

// matches is given the names in a finding's stacks. A lone * matches even if there are none.
func (s *Suppression) matches(functions, paths []string) bool {
	return s.pattern == "*" || slices.ContainsFunc(functions, s.function.MatchString) || slices.ContainsFunc(paths, s.path.MatchString)
}

// mayBeSuppressed reports whether a rule has suppressions. Its findings are then kept apart by the whole of their stacks,
// so that one which is suppressed never stands for one which is not.
func (l *Log) mayBeSuppressed(rule Rule) bool {
	return slices.ContainsFunc(l.Suppressions, func(s *Suppression) bool { return s.covers(rule) })
}

var hashSeed = maphash.MakeSeed()

func hashStacks(places []Place) uint64 {
	var h maphash.Hash
	h.SetSeed(hashSeed)
	for _, p := range places {
		p.Stack.Hash(&h)
	}
	return h.Sum64()
}

// suppressionOf returns the first that matches, or nil. It looks up names, which is slow.
func (l *Log) suppressionOf(rule Rule, places []Place) *Suppression {
	if !l.mayBeSuppressed(rule) {
		return nil
	}
	var functions, paths []string
	for _, p := range places {
		moreFunctions, morePaths := p.Stack.Names()
		functions = append(functions, moreFunctions...)
		paths = append(paths, morePaths...)
	}
	for _, s := range l.Suppressions {
		if s.covers(rule) && s.matches(functions, paths) {
			l.suppressed.Add(1)
			return s
		}
	}
	return nil
}
