//go:build programs && linux

package check_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// write saves a file in a folder of the test's, and returns its path.
func write(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

// buildScene compiles C that may use all of scene.h, into a program called "scene".
func buildScene(t *testing.T, source string) string {
	path := filepath.Join(t.TempDir(), "scene")
	mustRun("gcc", "-g", "-Itestdata", "-o", path, write(t, "scene.c", "#include \"scene.h\"\n#line 1\n"+source), "-libverbs", "-lrdmacm")
	return path
}

func TestAFindingNamesEachProcessThatMadeTheMistake(t *testing.T) {
	t.Parallel()
	path := buildScene(t, `int main(void) {
		for (int i = 0; i < 2; i++) {
			if (fork() == 0) {
				fprintf(stderr, "child %d\n", getpid());
				set_scene();
				connect_both();
				sge.length = SIZE + 1;
				ibv_post_send(a, &wr, &bad_wr);
				while (ibv_poll_cq(cq, 1, &(struct ibv_wc){0}) == 0) usleep(100);
				return 0;
			}
			wait(NULL);
		}
		return 1;
	}`)
	for _, flags := range [][]string{{"--"}, {"--check"}, {"--check", "--intercept=seccomp"}} {
		r := run(t, append(flags, path)...)
		children := regexp.MustCompile(`child (\d+)`).FindAllStringSubmatch(r.output, -1)
		require.Len(t, children, 2, r.output)
		assert.Regexp(t, `in process +`+children[0][1]+` "scene", `+children[1][1]+` "scene"`, r.output, flags)
	}
}

// refusal is C and C++ for a function whose verb fails.
const refusal = "static inline void refuse(void) { ibv_reg_mr(ibv_alloc_pd(ibv_open_device(*ibv_get_device_list(0))), 0, 1, IBV_ACCESS_REMOTE_WRITE); }"

func TestAGoProgramHasPlacesInItsGoAndInItsC(t *testing.T) {
	t.Parallel()
	source := write(t, "main.go", `package main
		// #cgo LDFLAGS: -libverbs
		// #cgo CFLAGS: -O0 -g
		// #include <infiniband/verbs.h>
		// `+refusal+`
		import "C"
		//go:noinline
		func create() {
			C.ibv_create_cq(C.ibv_open_device(*C.ibv_get_device_list(nil)), -1, nil, nil, 0)
		}
		func main() {
			create()
			C.refuse()
		}`)
	path := filepath.Join(t.TempDir(), "cgo")
	for flag, inC := range map[string]string{"-ldflags=": "refuse main.go:5, from main.main main.go:13\n", "-ldflags=-s -w": "main.main main.go:13\n"} {
		mustRun("go", "build", flag, "-o", path, source)
		output := run(t, "--check", path).output
		assert.Regexp(t, "called at +(main.create.func1 main.go:9, from )?main.create main.go:9, from main.main main.go:12\n", output, flag)
		assert.Regexp(t, "called at +"+inC, output, flag)
	}
}

func TestCPlusPlusNamesAreDemangled(t *testing.T) {
	t.Parallel()
	source := write(t, "queue.cc", "#include <infiniband/verbs.h>\n"+refusal+`
		namespace net { template <class T> struct Queue { void post(T) { refuse(); } }; }
		namespace { void start() { net::Queue<int>().post(1); } }
		int main() { start(); }`)
	path := filepath.Join(t.TempDir(), "queue")
	for _, flag := range []string{"-g", "-g0"} {
		mustRun("g++", flag, "-o", path, source, "-libverbs")
		assert.Regexp(t, `called at +refuse \S+, from net::Queue::post \S+, from \(anonymous namespace\)::start \S+`, run(t, "--check", path).output, flag)
	}
}

func TestPlacesOutlastManyProgramsAndTheirFiles(t *testing.T) {
	t.Parallel()
	sound := buildScene(t, "int main(void) { ibv_open_device(*ibv_get_device_list(0)); }")
	wrong := buildScene(t, refusal+"\nint main(int argc, char **argv) { unlink(*argv); refuse(); }")
	const script = `for i in $(seq 300); do cp $1 $1.$i; $1.$i; done; cp $2 $1.300; $1.300`
	assert.Regexp(t, `called at +refuse scene.c:1, from main scene.c:2`, run(t, "--check", "sh", "-ec", script, "sh", sound, wrong).output)
}
