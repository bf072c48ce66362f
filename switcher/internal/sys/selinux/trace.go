package selinux

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const selinuxfs = "/sys/fs/selinux"

// Enforcing reports whether this machine's kernel enforces a policy.
func Enforcing() bool {
	mode, _ := os.ReadFile(selinuxfs + "/enforce")
	return string(mode) == "1"
}

// Start is what the loaded policy does when systemd starts a program.
type Start struct {
	// Domain is the type that the program runs as. Inherited means that this is systemd's own.
	Domain    string
	Inherited bool
	// Denied says why it doesn't run. Unknown says why the policy could not be asked.
	Denied, Unknown string
}

// Trace asks the policy what happens when systemd executes the first of this machine's programs, and each executes the next.
func Trace(programs ...string) Start {
	systemd, err := os.ReadFile("/proc/1/attr/current")
	if err != nil {
		return Start{Unknown: err.Error()}
	}
	var p policy
	first := strings.TrimRight(string(systemd), "\x00\n")
	context, caller := first, "systemd"
	for _, program := range programs {
		label, err := labelOf(program)
		if err != nil {
			return Start{Unknown: err.Error()}
		}
		next, allowed := p.execute(context, label, isNoSUID(program))
		if p.err != nil {
			return Start{Unknown: p.err.Error()}
		}
		if !allowed {
			return Start{Denied: fmt.Sprintf("SELinux does not let %s (%s) execute %s, which is labelled %s", caller, typeOf(context), program, typeOf(label))}
		}
		context, caller = next, program
	}
	return Start{Domain: typeOf(context), Inherited: typeOf(context) == typeOf(first)}
}

func typeOf(context string) string {
	if parts := strings.Split(context, ":"); len(parts) > 2 {
		return parts[2]
	}
	return context
}

func isNoSUID(file string) bool {
	var mount unix.Statfs_t
	return unix.Statfs(file, &mount) == nil && mount.Flags&unix.ST_NOSUID != 0
}

// policy asks the kernel about the loaded policy, and keeps the first error.
type policy struct{ err error }

// execute makes the decision that the kernel makes in execve, and returns the context of the process afterwards.
func (p *policy) execute(context, label string, noSUID bool) (next string, allowed bool) {
	next = p.ask("create", context, label, "process")
	if noSUID && next != context && !p.allows(context, next, "process2", "nosuid_transition") {
		next = context
	}
	if next == context {
		return next, p.allows(context, label, "file", "read", "open", "execute", "execute_no_trans")
	}
	return next, p.allows(context, label, "file", "read", "open", "execute") && p.allows(context, next, "process", "transition") && p.allows(next, label, "file", "entrypoint")
}

func (p *policy) allows(source, target, class string, permissions ...string) bool {
	const permissiveDomain = 1
	var allowed, unused, flags uint32
	_, err := fmt.Sscanf(p.ask("access", source, target, class), "%x %x %x %x %d %x", &allowed, &unused, &unused, &unused, &unused, &flags)
	p.err = cmp.Or(p.err, err)
	for _, permission := range permissions {
		if bit := p.number(class, "perms", permission); bit == 0 || allowed&(1<<(bit-1)) == 0 {
			return flags&permissiveDomain != 0
		}
	}
	return true
}

// number returns the policy's number for a class or a permission.
func (p *policy) number(name ...string) uint64 {
	text, readErr := os.ReadFile(path.Join(selinuxfs, "class", path.Join(name...)))
	n, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 16)
	p.err = cmp.Or(p.err, readErr, err)
	return n
}

// ask writes a question to a file of selinuxfs, and reads the answer from the same descriptor.
func (p *policy) ask(file, source, target, class string) string {
	f, err := os.OpenFile(path.Join(selinuxfs, file), os.O_RDWR, 0)
	if err != nil {
		p.err = cmp.Or(p.err, err)
		return ""
	}
	defer f.Close()
	_, writeErr := fmt.Fprintf(f, "%s %s %d", source, target, p.number(class, "index"))
	answer, err := io.ReadAll(f)
	p.err = cmp.Or(p.err, writeErr, err)
	return strings.TrimSuffix(string(answer), "\x00")
}
