package learn

import (
	"bytes"
	"cmp"
	_ "embed"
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

// ScriptName is the name of [Script] on both sites.
const ScriptName = "course.js"

// Script keeps the student's progress in the browser.
//
//go:embed course.js
var Script []byte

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

// Get returns what is at an address. Each site also takes the other's form of address.
func (s Site) Get(path, query string) Reply {
	name, query := cutParameter(query, lessonParameter)
	name = cmp.Or(name, strings.TrimSuffix(path, "/"), Lessons[0].Name)
	switch {
	case name == labName:
		return s.lab(query)
	case name == analyzeName && s == Static:
		return s.reply(name, &ladder.Page{Title: "Your own capture", Above: []ladder.Block{capturePicker}}, nil)
	case name == analyzeName:
		return s.mistake(Lessons[0], fmt.Errorf("%w: only the static site reads captures; run “gorxe analyze --html page.html FILE”", ErrNoPage))
	}
	lesson, err := Find(name)
	if err != nil {
		return s.mistake(Lessons[0], fmt.Errorf("%w: %w", ErrNoPage, err))
	}
	format, query := cutParameter(query, saveParameter)
	query, notices := lesson.withoutUnknown(query)
	run, err := lesson.Play(query)
	if err != nil {
		return s.mistake(lesson, err)
	}
	run.notices = append(run.notices, notices...)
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
		"You get the page of “gorxe analyze --html”. It is made in your browser, and nothing is uploaded, so it lasts only until you reload."},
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

// Index returns the static site's first page, which loads the scripts that make the pages.
func Index(scripts ...string) Reply {
	return Static.reply("", &ladder.Page{Title: "Learn RDMA", Scripts: scripts, Above: []ladder.Block{{
		ID: "loading", Paragraphs: []string{"Loading the engine. It runs in your browser, and needs JavaScript and WebAssembly."},
	}}}, nil)
}

// Menu lists the site's pages, and marks the one called current.
func (s Site) Menu(current string) (menu []ladder.Link) {
	entry := func(number, name, title string) {
		menu = append(menu, ladder.Link{Number: number, Text: title, URL: s.Address(name, ""), Current: name == current})
	}
	for _, l := range Lessons {
		entry(fmt.Sprint(l.Number), l.Name, l.Title)
	}
	entry("+", labName, labTitle)
	if s == Static {
		entry("+", analyzeName, "Your own capture")
	}
	return menu
}

// reply makes a page one of the site's.
func (s Site) reply(current string, page *ladder.Page, problem error) Reply {
	page.Menu = s.Menu(current)
	if s == Served { // the static site's index has loaded it
		page.Scripts = []string{"/" + ScriptName}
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
