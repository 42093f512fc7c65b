//go:build programs && linux

package check_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/provider/check/stack"
)

const (
	patience     = 2 * time.Minute
	exitFindings = 120
)

var (
	bin, gorxe string
	documented []example // in the docs
	examples   []example // those, and more
)

func TestMain(m *testing.M) {
	var err error
	if bin, err = os.MkdirTemp("", "gorxe-checks-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(bin)
	gorxe = filepath.Join(bin, "gorxe")
	documented = readExamples("../../../docs/check-rules.md")
	examples = slices.Concat(documented, readExamples("testdata/more.md"))
	mustRun("go", "build", "-buildvcs=false", "-o", gorxe, "github.com/gorxe/gorxe/cmd/gorxe")
	m.Run()
}

func mustRun(argv ...string) {
	if output, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%q: %v\n%s", argv, err, output))
	}
}

// An example is a wrong program and its right twin, as a diff.
type example struct {
	name, rule   string
	wrong, right string // the bodies of two C functions
	severity     string // empty if there is no wrong one
	line         string // that is reported, such as "check-rules.md:25"
}

var marker = regexp.MustCompile(`// (error|warning|note)`)

func readExamples(path string) (list []example) {
	text, err := os.ReadFile(path)
	if err != nil {
		panic(err)
	}
	inDiff := false
	for i, line := range strings.Split(string(text), "\n") {
		if name, ok := strings.CutPrefix(line, "### "); ok {
			rule, _, _ := strings.Cut(name, ":")
			list = append(list, example{name: name, rule: rule})
		}
		if strings.HasPrefix(line, "```") {
			inDiff = line == "```diff"
		} else if inDiff {
			list[len(list)-1].add(filepath.Base(path), i+1, line)
		}
	}
	return list
}

func (e *example) add(file string, number int, line string) {
	code := fmt.Sprintf("#line %d %q\n%s\n", number, file, line[1:])
	if line[0] != '+' {
		e.wrong += code
	}
	if line[0] != '-' {
		e.right += code
	}
	if match := marker.FindStringSubmatch(line); match != nil {
		e.severity, e.line = match[1], fmt.Sprintf("%s:%d", file, number)
	}
}

func exampleNamed(t *testing.T, name string) example {
	i := slices.IndexFunc(examples, func(e example) bool { return e.name == name })
	require.GreaterOrEqual(t, i, 0, name)
	return examples[i]
}

// compiled returns a function that builds every example into one program, whose arguments are a name and "wrong" or "right".
func compiled(name string, flags ...string) func() string {
	return sync.OnceValue(func() string {
		var functions, choices strings.Builder
		for i, e := range examples {
			// The last statement keeps the optimizer from making a jump of the call before it.
			fmt.Fprintf(&functions, "void wrong%d(void) {\n%s__asm__(\"\");}\nvoid right%[1]d(void) {\n%[3]s}\n", i, e.wrong, e.right)
			fmt.Fprintf(&choices, "if (IS(%q)) (argv[2][0] == 'w' ? wrong%d : right%[2]d)();\n", e.name, i)
		}
		path := filepath.Join(bin, name)
		source := fmt.Sprintf("#include \"scene.h\"\n%s#line 1 \"main.c\"\nint main(int argc, char **argv) {\nset_scene();\nif (argc == 1) be_other_run();\n%s}\n", &functions, &choices)
		if err := os.WriteFile(path+".c", []byte(source), 0o644); err != nil {
			panic(err)
		}
		mustRun(slices.Concat([]string{"gcc", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-Itestdata", "-o", path, path + ".c", "-libverbs", "-lrdmacm"}, flags)...)
		return path
	})
}

var program = compiled("examples", "-g")

// A result is how a `gorxe run` ended.
type result struct {
	status int // -1 for a signal
	output string
}

// A job is a `gorxe run` that has started.
type job struct {
	*exec.Cmd
	t *testing.T

	mu          sync.Mutex
	output      bytes.Buffer
	interruptAt string // once it has printed this
}

func newJob(t *testing.T, args ...string) *job {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	j := &job{Cmd: exec.CommandContext(ctx, gorxe, append([]string{"run"}, args...)...), t: t}
	j.Stdout, j.Stderr, j.WaitDelay = j, j, patience
	return j
}

func (j *job) Write(b []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.output.Write(b)
	if j.interruptAt != "" && strings.Contains(j.output.String(), j.interruptAt) {
		j.interruptAt = ""
		_ = j.Process.Signal(os.Interrupt)
	}
	return len(b), nil
}

func (j *job) start() *job {
	j.mu.Lock()
	defer j.mu.Unlock()
	require.NoError(j.t, j.Start())
	return j
}

func (j *job) wait() result {
	_ = j.Wait() // the status says how it ended
	require.NotContains(j.t, j.output.String(), "internal error")
	require.NotContains(j.t, j.output.String(), "panic")
	return result{j.ProcessState.ExitCode(), j.output.String()}
}

// run runs `gorxe run --private ARGS`.
func run(t *testing.T, args ...string) result {
	return newJob(t, append([]string{"--private"}, args...)...).start().wait()
}

type entry struct {
	Rule, Severity, Message, Location string
	Count                             int
	Processes                         []stack.Process
}

func readReport(t *testing.T, path string) []entry {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	var report struct {
		Findings   []entry
		Suppressed int
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	require.NoError(t, decoder.Decode(&report))
	require.NotNil(t, report.Findings)
	return report.Findings
}
