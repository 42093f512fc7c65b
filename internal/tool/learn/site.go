package learn

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/gorxe/gorxe/conformance/analyze"
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/tool/report"
)

// A Site is the course's pages, at one kind of address. It keeps nothing between
// requests: the settings are in the query, so Back undoes a change and a link repeats a run.
type Site uint8

// The sites.
const (
	Served Site = iota // a server has each page at /NAME
	Static             // the browser makes each page, at ?lesson=NAME
)

// A Reply is a page or a file.
type Reply struct {
	Body     []byte
	Filename string // if it is to be saved, not shown
	Err      error  // what the page says went wrong, if anything did
}

// ErrNoPage is the [Reply.Err] for a name that no page has.
var ErrNoPage = errors.New("there is no page here")

// The pages that are not lessons.
const (
	labName     = "lab"
	analyzeName = "analyze" // only the static site has it
)

const (
	lessonParameter = "lesson"
	saveParameter   = "save"
)

// Address returns where a page is, with the settings of a query.
func (s Site) Address(name, query string) string {
	if s == Static {
		query = strings.ReplaceAll(query, ":", "%3A") // with no slash before it, html/template takes a colon to end a scheme
		return strings.TrimSuffix("?"+lessonParameter+"="+name+"&"+query, "&")
	}
	return strings.TrimSuffix("/"+name+"?"+query, "?")
}

// Get returns what is at an address. The static site has no paths, and ignores the name.
func (s Site) Get(name, query string) Reply {
	if s == Static {
		name, query = cutParameter(query, lessonParameter)
	}
	switch {
	case name == labName:
		return s.reply(name, labPage(), nil)
	case name == analyzeName && s == Static:
		return s.reply(name, &ladder.Page{Title: "Your own capture", Above: []ladder.Block{capturePicker}}, nil)
	}
	lesson, err := Find(cmp.Or(name, Lessons[0].Name))
	if err != nil {
		return s.noPage(name, err)
	}
	format, query := cutParameter(query, saveParameter)
	run, err := lesson.Play(query)
	if err != nil {
		return s.mistake(lesson, err)
	}
	switch format {
	case "":
		return s.reply(lesson.Name, s.page(run), nil)
	case "html":
		return render(lesson.Name+".html", run.Page().WriteHTML)
	case "pcap":
		return render(lesson.Name+".pcap", run.WritePcap)
	}
	return s.mistake(lesson, &SettingError{fmt.Errorf("the value of %s is %q; it must be html or pcap", saveParameter, format)})
}

// cutParameter takes the first parameter of a name out of a query.
func cutParameter(query, name string) (value, rest string) {
	before, after, _ := strings.Cut("&"+query, "&"+name+"=")
	value, after, _ = strings.Cut(after, "&")
	return value, strings.Trim(before+"&"+after, "&")
}

func (s Site) noPage(name string, why error) Reply {
	meant, err := Find(strings.Trim(name, "/"))
	if err == nil {
		why = fmt.Errorf("the address of lesson %s has no slash at its end", meant.Name)
	} else {
		meant = Lessons[0]
	}
	return s.mistake(meant, fmt.Errorf("%w: %w", ErrNoPage, why))
}

// mistake names what is wrong, and leads back to a lesson.
func (s Site) mistake(back *Lesson, err error) Reply {
	return s.reply("", &ladder.Page{Title: "That address has a mistake", Above: []ladder.Block{{
		ID: "mistake", Boxed: true, Tone: ladder.Fault, Paragraphs: []string{sentence(err)},
		Links: []ladder.Link{{Text: fmt.Sprintf("Go to “%s”", back.Title), URL: s.Address(back.Name, "")}},
	}}}, err)
}

func sentence(err error) string {
	text := err.Error()
	return strings.ToUpper(text[:1]) + text[1:] + "."
}

var capturePicker = ladder.Block{
	Paragraphs: []string{"Drop a capture (pcap, pcapng or a hex dump, plain or gzipped) on any page of this site, or choose one here. " +
		"You get the page of “gorxe analyze --html”. It is made in your browser, and nothing is uploaded."},
	FilePicker: "Capture file:",
}

// Analyze returns the page of `gorxe analyze --html` for a capture.
func (s Site) Analyze(filename string, capture io.ReaderAt) Reply {
	fromStart := func() io.Reader { return io.NewSectionReader(capture, 0, math.MaxInt64) }
	var page *ladder.Page
	result, err := analyze.Read(fromStart(), analyze.Options{})
	if err == nil {
		page, err = report.ReadPage(filename, result, fromStart())
	}
	if err != nil {
		problem := ladder.Block{ID: "mistake", Boxed: true, Tone: ladder.Fault, Paragraphs: []string{sentence(err)}}
		return s.reply(analyzeName, &ladder.Page{Title: filename + " cannot be read", Above: []ladder.Block{problem, capturePicker}}, err)
	}
	return s.reply(analyzeName, page, nil)
}

// Index returns the static site's one file of HTML, which loads the scripts that make the pages.
func Index(scripts ...string) Reply {
	return Static.reply("", &ladder.Page{Title: "Learn RDMA", Scripts: scripts, Above: []ladder.Block{{
		ID: "loading", Paragraphs: []string{"Loading the engine. It runs in your browser, and needs JavaScript and WebAssembly."},
	}}}, nil)
}

// reply gives a page the menu, in which the page called current is marked.
func (s Site) reply(current string, page *ladder.Page, problem error) Reply {
	entry := func(number, name, title string) {
		page.Menu = append(page.Menu, ladder.Link{Number: number, Text: title, URL: s.Address(name, ""), Current: name == current})
	}
	for _, l := range Lessons {
		entry(fmt.Sprint(l.Number), l.Name, l.Title)
	}
	entry("+", labName, labTitle)
	if s == Static {
		entry("+", analyzeName, "Your own capture")
	}
	reply := render("", page.WriteHTML)
	reply.Err = cmp.Or(reply.Err, problem)
	return reply
}

func render(filename string, write func(io.Writer) error) Reply {
	var body bytes.Buffer
	if err := write(&body); err != nil {
		return Reply{Body: []byte(err.Error()), Err: err}
	}
	return Reply{Body: body.Bytes(), Filename: filename}
}
