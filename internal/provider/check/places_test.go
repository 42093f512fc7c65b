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
