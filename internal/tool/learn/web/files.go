//go:build !js

package main

import (
	_ "embed"
	"encoding/json"
	"log"
	"os"
	"path/filepath"

	"github.com/gorxe/gorxe/internal/tool/learn"
)

var (
	//go:embed site.js
	siteScript []byte
	//go:embed forward.html
	forwardPage []byte
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("run scripts/site DIR to build the site")
	}
	if err := writeFiles(os.Args[1]); err != nil {
		log.Fatal(err)
	}
	curves, err := learn.GoodputCurves()
	if err != nil {
		log.Fatal(err)
	}
	if err := json.NewEncoder(os.Stdout).Encode(curves); err != nil {
		log.Fatal(err)
	}
}

func writeFiles(dir string) error {
	index := learn.Index("wasm_exec.js", learn.ScriptName, "site.js")
	if index.Err != nil {
		return index.Err
	}
	files := map[string][]byte{"index.html": index.Body, learn.ScriptName: learn.Script, "site.js": siteScript}
	for _, entry := range learn.Served.Menu("") {
		files[filepath.Join(entry.URL, "index.html")] = forwardPage
	}
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
		if err := os.WriteFile(path, content, 0o666); err != nil {
			return err
		}
	}
	return nil
}
