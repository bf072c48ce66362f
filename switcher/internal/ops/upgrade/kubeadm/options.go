package kubeadm

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

// Step is kubeadm upgrade apply or kubeadm upgrade node, with its options.
type Step struct {
	// Apply is the version to apply. It is empty for kubeadm upgrade node.
	Apply string
	// File is the operator's UpgradeConfiguration, if there is one, and Text is its content.
	File string
	Text []byte
	Options
	// given are the options that the file sets for this step.
	given map[string]yaml.Node
}

// Options are the fields of an UpgradeConfiguration that decide what a step does to a control plane.
type Options struct {
	EtcdUpgrade        bool     `yaml:"etcdUpgrade"`
	CertificateRenewal bool     `yaml:"certificateRenewal"`
	ImagePullPolicy    string   `yaml:"imagePullPolicy"`
	SkipPhases         []string `yaml:"skipPhases"`
	Patches            struct{ Directory string }
}

// Section is the step's name in kubeadm's command and in the UpgradeConfiguration.
func (s Step) Section() string {
	if s.Apply != "" {
		return "apply"
	}
	return "node"
}

// Skips reports whether the options skip a phase, such as addon/coredns.
func (o Options) Skips(phase string) bool {
	parent, _, _ := strings.Cut(phase, "/")
	return slices.Contains(o.SkipPhases, phase) || slices.Contains(o.SkipPhases, parent)
}

// ReadStep returns a step with the options in a file, which may be "".
func ReadStep(roots paths.Roots, apply, file string) (s Step, err error) {
	s = Step{Apply: apply, File: file, Options: Options{EtcdUpgrade: true, CertificateRenewal: true}}
	if file == "" {
		return s, nil
	}
	if s.Text, err = roots.Read(file); err != nil {
		return s, err
	}
	for documents := yaml.NewDecoder(bytes.NewReader(s.Text)); ; {
		var document map[string]yaml.Node
		err := documents.Decode(&document)
		if errors.Is(err, io.EOF) {
			return s, fmt.Errorf("%s has no document of the kind UpgradeConfiguration", file)
		}
		section, set := document[s.Section()]
		isIt := document["kind"].Value == "UpgradeConfiguration"
		if err == nil && isIt && set {
			err = cmp.Or(section.Decode(&s.given), section.Decode(&s.Options))
		}
		if err != nil {
			return s, fmt.Errorf("%s: %w", file, err)
		}
		if isIt {
			return s, nil
		}
	}
}

var (
	readsConfigSince  = version.V1(30)
	yesAndConfigSince = version.V1(31)
)

// Call returns how a kubeadm of a minor version is asked to make the step.
func (s Step) Call(kubeadm version.Minor) (c Call, err error) {
	c.Args = []string{"upgrade", s.Section()}
	if s.Apply != "" {
		c.Args = append(c.Args, s.Apply, "--yes")
	}
	switch {
	case s.File == "":
	case kubeadm.Before(readsConfigSince):
		flags, err := s.asFlags(kubeadm)
		return Call{Args: append(c.Args, flags...)}, err
	case kubeadm.Before(yesAndConfigSince) && s.Apply != "":
		c.Args[len(c.Args)-1], c.Stdin = "--config="+s.File, []byte("y\n")
	default:
		c.Args = append(c.Args, "--config="+s.File)
	}
	return c, nil
}

// asFlags gives the options to a kubeadm that can't read them from a file.
func (s Step) asFlags(kubeadm version.Minor) (flags []string, err error) {
	names := map[string]string{
		"etcdUpgrade": "etcd-upgrade", "certificateRenewal": "certificate-renewal", "patches": "patches", "skipPhases": "skip-phases",
		"ignorePreflightErrors": "ignore-preflight-errors", "forceUpgrade": "force", "printConfig": "print-config", "dryRun": "dry-run",
		"allowExperimentalUpgrades": "allow-experimental-upgrades", "allowRCUpgrades": "allow-release-candidate-upgrades",
	}
	for _, option := range slices.Sorted(maps.Keys(s.given)) {
		value := s.given[option]
		list := []string{value.Value}
		switch {
		case option == "kubernetesVersion": // the command line's counts
			continue
		case names[option] == "" || option == "skipPhases" && s.Apply != "":
			return nil, fmt.Errorf("%s:%d: kubeadm %s has no option %s.%s", s.File, value.Line, kubeadm, s.Section(), option)
		case option == "patches":
			list = []string{s.Patches.Directory}
		case value.Kind == yaml.SequenceNode:
			if err := value.Decode(&list); err != nil {
				return nil, fmt.Errorf("%s: %w", s.File, err)
			}
		}
		flags = append(flags, "--"+names[option]+"="+strings.Join(list, ","))
	}
	return flags, nil
}
