package sysconfig

import (
	"bytes"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// value is what is known of a variable.
type value struct {
	text string
	set  bool
	// unknown, if not empty, says why the value can't be determined without running the file.
	unknown string
	line    int
	// start and end enclose what follows the name in the assignment: "=" and the value.
	start, end int
}

// shell evaluates the part of the language that needs no command to be run.
type shell struct {
	data     []byte
	env      Env
	tolerant bool
	vars     map[string]value
	misspelt int  // the line that sets Key in the wrong case
	mayStop  bool // an exit or return came before
}

const conditional = "is set under a condition, which only a shell could decide"

func (s *shell) lookup(name string) value {
	if v, ok := s.vars[name]; ok {
		return v
	}
	text, set := s.env(name)
	return value{text: text, set: set}
}

func (s *shell) store(name string, v value) {
	if name != Key && strings.EqualFold(name, Key) {
		s.misspelt = v.line
	}
	if s.mayStop {
		v.unknown = "is set after an exit or return, which only a shell could decide"
	}
	s.vars[name] = v
}

func (s *shell) statement(stmt *syntax.Stmt) {
	if !stmt.Background && !stmt.Negated {
		switch cmd := stmt.Cmd.(type) {
		case *syntax.CallExpr:
			s.call(cmd, len(stmt.Redirs) > 0)
			return
		case *syntax.DeclClause:
			s.declare(cmd)
			return
		}
	}
	s.doubt(stmt)
}

// declare handles export, readonly and similar commands.
func (s *shell) declare(cmd *syntax.DeclClause) {
	var words []*syntax.Word // the same arguments as a command, for spacedAssignment
	for _, a := range cmd.Args {
		switch {
		case !a.Naked:
			s.assign(a)
		case a.Name != nil:
			words = append(words, &syntax.Word{Parts: []syntax.WordPart{a.Name}})
		default:
			words = append(words, a.Value)
		}
	}
	if s.tolerant && len(words) == len(cmd.Args) {
		s.spacedAssignment(&syntax.CallExpr{Args: words})
	}
}

// doubt marks as unknown every variable that a compound command may change.
func (s *shell) doubt(stmt *syntax.Stmt) {
	syntax.Walk(stmt, func(n syntax.Node) bool {
		switch n := n.(type) {
		case *syntax.Assign:
			if n.Name != nil && !n.Naked {
				s.store(n.Name.Value, value{unknown: conditional, line: line(n)})
			}
		case *syntax.WordIter:
			s.store(n.Name.Value, value{unknown: conditional, line: line(n)})
		case *syntax.CallExpr:
			s.builtin(n.Args, conditional)
		}
		return true
	})
}

func (s *shell) call(cmd *syntax.CallExpr, redirected bool) {
	if s.tolerant && !redirected && s.spacedAssignment(cmd) {
		return
	}
	for _, a := range cmd.Assigns {
		switch {
		case len(cmd.Args) == 0 && !redirected:
			s.assign(a)
		case a.Name.Value == Key:
			s.store(Key, value{unknown: "has more words after its value: quote them, or put # before them", line: line(a)})
		}
	}
	s.builtin(cmd.Args, "")
}

// builtin handles the commands that change the shell's own state.
func (s *shell) builtin(args []*syntax.Word, unknown string) {
	if len(args) == 0 {
		return
	}
	switch name := args[0].Lit(); name {
	case "unset":
		for _, a := range args[1:] {
			s.store(a.Lit(), value{unknown: unknown, line: line(a)})
		}
	case "exit", "return":
		s.mayStop = true
	case ".", "source", "eval", "read":
		s.store(Key, value{unknown: "may be changed by this `" + name + "`, and commands are not run: set it after this line", line: line(args[0])})
	}
}

// spacedAssignment accepts `A = b`, `A =b` and `A= b` as assignments, although a shell would run them as commands.
func (s *shell) spacedAssignment(cmd *syntax.CallExpr) bool {
	if len(cmd.Assigns) == 1 && len(cmd.Args) == 1 && cmd.Assigns[0].Value == nil && cmd.Assigns[0].Array == nil {
		a := cmd.Assigns[0]
		s.define(a.Name.Value, a.Name, cmd.Args[0], s.expand(cmd.Args[0].Parts, false))
		return true
	}
	if len(cmd.Assigns) > 0 || len(cmd.Args) < 2 || !syntax.ValidName(cmd.Args[0].Lit()) || s.data[cmd.Args[1].Pos().Offset()] != '=' {
		return false
	}
	last := cmd.Args[len(cmd.Args)-1]
	v := s.expand(last.Parts, false)
	switch {
	case len(cmd.Args) == 2:
		v.text = strings.TrimPrefix(v.text, "=")
	case len(cmd.Args) > 3 || cmd.Args[1].Lit() != "=":
		return false
	}
	s.define(cmd.Args[0].Lit(), cmd.Args[0], last, v)
	return true
}

func (s *shell) assign(a *syntax.Assign) {
	var v value
	if a.Value != nil {
		v = s.expand(a.Value.Parts, false)
	}
	if a.Append || a.Array != nil || a.Index != nil {
		v.unknown = "is not set by a plain assignment"
	}
	s.define(a.Name.Value, a.Name, a, v)
}

func (s *shell) define(name string, first, last syntax.Node, v value) {
	v.set, v.line = true, line(first)
	v.start, v.end = int(first.End().Offset()), min(int(last.End().Offset()), len(s.data))
	// The parser counts the CR of a CRLF as part of the word before it.
	v.end = max(v.start, len(bytes.TrimRight(s.data[:v.end], "\r")))
	s.store(name, v)
}

func (s *shell) expand(parts []syntax.WordPart, quoted bool) value {
	var out value
	for _, part := range parts {
		var v value
		switch p := part.(type) {
		case *syntax.Lit:
			v.text = unescape(p.Value, quoted)
		case *syntax.SglQuoted:
			v.text = p.Value
		case *syntax.DblQuoted:
			v = s.expand(p.Parts, true)
		case *syntax.ParamExp:
			v = s.parameter(p, quoted)
		default:
			v.unknown = "comes from a command, and commands are not run"
		}
		if v.unknown != "" {
			return value{unknown: v.unknown}
		}
		// Doubling a variable line after line must not fill the memory. No version is this long.
		const enough = 256
		if out.text += v.text; len(out.text) > enough {
			out.text = out.text[:enough]
		}
	}
	return out
}

// parameter expands $A, ${A}, ${A:-b} and ${A-b}.
func (s *shell) parameter(p *syntax.ParamExp, quoted bool) value {
	unsupported := value{unknown: "uses an expansion other than $NAME or ${NAME:-default}"}
	if p.Param == nil || !syntax.ValidName(p.Param.Value) || p.Excl || p.Length || p.Index != nil || p.Slice != nil || p.Repl != nil {
		return unsupported
	}
	v := s.lookup(p.Param.Value)
	if p.Exp == nil || v.unknown != "" {
		return v
	}
	if p.Exp.Op != syntax.DefaultUnset && p.Exp.Op != syntax.DefaultUnsetOrNull {
		return unsupported
	}
	if v.text != "" || v.set && p.Exp.Op == syntax.DefaultUnset || p.Exp.Word == nil {
		return v
	}
	return s.expand(p.Exp.Word.Parts, quoted)
}

func unescape(text string, quoted bool) string {
	var out strings.Builder
	for i := 0; i < len(text); i++ {
		if text[i] == '\\' && i+1 < len(text) && (!quoted || strings.IndexByte("\"$`\\", text[i+1]) >= 0) {
			i++
		}
		out.WriteByte(text[i])
	}
	return out.String()
}

func line(n syntax.Node) int { return int(n.Pos().Line()) }
