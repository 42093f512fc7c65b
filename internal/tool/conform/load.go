package conform

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorxe/gorxe/conformance"
)

// LoadCases reads the cases in some files and directories, or with none returns the built-in ones.
func LoadCases(paths []string) (cases []conformance.Case, err error) {
	if len(paths) == 0 {
		return conformance.Cases(), nil
	}
	fileOf := map[string]string{}
	for _, path := range paths {
		files, err := caseFiles(path)
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			more, err := readCases(file)
			if err != nil {
				return nil, err
			}
			for _, c := range more {
				if other, twice := fileOf[c.Name]; twice {
					return nil, fmt.Errorf("%s: there is already a case %q, in %s; give each a line `case NAME` of its own", file, c.Name, other)
				}
				fileOf[c.Name] = file
			}
			cases = append(cases, more...)
		}
	}
	return cases, nil
}

// caseFiles returns a file's own name, or the *.case files under a directory. It passes
// over hidden names, which are editors' locks and the like.
func caseFiles(path string) (files []string, err error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%q: no such file or directory of cases; to choose among the built-in cases, use --run", path)
	}
	if err != nil || !info.IsDir() {
		return []string{path}, err
	}
	err = fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		switch hidden := name != "." && strings.HasPrefix(filepath.Base(name), "."); {
		case err != nil:
			return fmt.Errorf("%s: %w", path, err)
		case hidden && entry.IsDir():
			return fs.SkipDir
		case !hidden && !entry.IsDir() && strings.EqualFold(filepath.Ext(name), ".case"):
			files = append(files, filepath.Join(path, name))
		}
		return nil
	})
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("%s has no file whose name ends in .case", path)
	}
	return files, err
}

func readCases(name string) ([]conformance.Case, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return conformance.ParseScript(name, file)
}

// AddKnown adds one file's known failures, which must name built-in cases or others, to all.
func AddKnown(all map[string]string, name string, others []conformance.Case) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	known, err := conformance.ParseKnown(file)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	unknown := maps.Clone(known)
	for _, c := range slices.Concat(conformance.Cases(), others) {
		delete(unknown, c.Name)
	}
	if len(unknown) > 0 {
		return fmt.Errorf("%s: there is no case %.80q; --list shows their names", name, slices.Min(slices.Collect(maps.Keys(unknown))))
	}
	maps.Copy(all, known)
	return nil
}
