package learn

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/gorxe/gorxe/examples/responder"
	"github.com/gorxe/gorxe/internal/draw/ladder"
)

const (
	labTitle      = "Lab: write your own responder"
	labFolder     = "responder"
	fileParameter = "file"
)

// labFiles are in the order that a student reads them.
var labFiles = []string{"README.md", "skeleton.py", "wire.py", "grade.py", "solution.py"}

// lab returns the lab's page, one of its files as a page, or all of them as an archive.
func (s Site) lab(query string) Reply {
	if format, _ := cutParameter(query, saveParameter); format == "zip" {
		return render(labFolder+".zip", writeLabArchive)
	}
	name, _ := cutParameter(query, fileParameter)
	if name == "" {
		return s.reply(labName, s.labPage(), nil)
	}
	text, err := responder.Files.ReadFile(name)
	if err != nil {
		return s.mistake(Lessons[0], fmt.Errorf("%w: the lab has no file %q; it has %s", ErrNoPage, name, strings.Join(labFiles, ", ")))
	}
	return s.reply(labName, &ladder.Page{Title: "examples/responder/" + name, Above: []ladder.Block{
		{Listing: string(text)},
		s.labSource(),
	}}, nil)
}

func (s Site) labPage() *ladder.Page {
	return &ladder.Page{Title: labTitle, Glossary: glossary(), Above: []ladder.Block{{
		Paragraphs: []string{
			"You now know enough to be the adapter. A responder is a program that reads UDP datagrams, stores or fetches bytes, and " +
				"answers. The lab builds one in stages, in any language, and “gorxe conform” grades each stage with the cases that it " +
				"puts to real devices.",
			"It needs Linux, Python 3 and the gorxe command, but no RDMA hardware and no root. Its files are below, and in the " +
				"folder examples/responder of gorxe's source: the instructions, a skeleton in Python and a solution.",
		},
		Items: []string{
			"Stage 1: answer a WRITE with your first ACK.",
			"Stage 2: store the WRITE's bytes, and give them back to a READ.",
			"Stage 3: do both for messages of several packets.",
			"Stage 4: drop packets that are damaged or are not for you.",
			"Stage 5: survive loss, with a NAK for a gap and an answer for a duplicate.",
			"Stage 6: refuse a request with a wrong key or range.",
		},
		Listing: "unzip responder.zip\ncd responder\ncp skeleton.py mine.py\npython3 grade.py --stage 1 python3 mine.py\n",
	}, s.labSource()}}
}

func (s Site) labSource() ladder.Block {
	links := []ladder.Link{{Text: "Save all as " + labFolder + ".zip", URL: s.Address(labName, saveParameter+"=zip")}}
	for _, name := range labFiles {
		links = append(links, ladder.Link{Text: name, URL: s.Address(labName, fileParameter+"="+name)})
	}
	return ladder.Block{ID: "source", Title: "The lab's files", Links: links}
}

func writeLabArchive(w io.Writer) error {
	archive := zip.NewWriter(w)
	for _, name := range labFiles {
		text, err := responder.Files.ReadFile(name)
		if err != nil {
			return err
		}
		header := &zip.FileHeader{Name: labFolder + "/" + name, Modified: time.Now()}
		header.SetMode(0o644)
		if bytes.HasPrefix(text, []byte("#!")) {
			header.SetMode(0o755)
		}
		file, err := archive.CreateHeader(header)
		if err != nil {
			return err
		}
		if _, err := file.Write(text); err != nil {
			return err
		}
	}
	return archive.Close()
}
