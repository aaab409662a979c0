package verify

import (
	"bytes"
	"encoding/xml"
	"errors"
	"strconv"
	"strings"
)

var errXMLTooDeep = errors.New("the XML is nested too deeply")

// xmlToJSON converts the content of a document's root, in the Rails dialect that
// Braintree writes: "type" and "nil" attributes say what an element holds.
func xmlToJSON(text []byte) (converted value, malformed string) {
	decoder := xml.NewDecoder(bytes.NewReader(text))
	for {
		token, err := decoder.Token()
		if root, ok := token.(xml.StartElement); ok {
			var tree any
			if tree, err = readElement(decoder, root, maxDepth/2); err == nil {
				return value(marshal(tree)), ""
			}
		}
		switch {
		case errors.Is(err, errXMLTooDeep):
			return nil, err.Error()
		case err != nil: // the decoder's errors quote the text
			return nil, "the payload is not XML in UTF-8"
		}
	}
}

// readElement reads up to the end of start. Each level can become two of JSON.
func readElement(decoder *xml.Decoder, start xml.StartElement, levels int) (any, error) {
	if levels == 0 {
		return nil, errXMLTooDeep
	}
	var element xmlElement
	for {
		token, err := decoder.Token()
		if err != nil {
			return nil, err
		}
		switch token := token.(type) {
		case xml.CharData:
			element.text = append(element.text, token...)
		case xml.StartElement:
			child, err := readElement(decoder, token, levels-1)
			if err != nil {
				return nil, err
			}
			element.names = append(element.names, token.Name.Local)
			element.children = append(element.children, child)
		case xml.EndElement:
			return element.tree(start.Attr), nil
		}
	}
}

type xmlElement struct {
	text     []byte
	names    []string
	children []any
}

func (e xmlElement) tree(attributes []xml.Attr) any {
	var kind string
	for _, a := range attributes {
		if a.Name.Local == "nil" && a.Value == "true" {
			return nil
		}
		if a.Name.Local == "type" {
			kind = a.Value
		}
	}
	trimmed := strings.TrimSpace(string(e.text))
	switch {
	case kind == "array":
		return append([]any{}, e.children...)
	case len(e.children) > 0:
		return e.members()
	case kind == "boolean":
		return trimmed == "true" || trimmed == "1"
	case kind == "integer":
		if n, err := strconv.ParseInt(trimmed, 10, 64); err == nil {
			return n
		}
	}
	return trimmed
}

// members makes an array of a name that repeats, so that nothing is lost.
func (e xmlElement) members() map[string]any {
	groups := make(map[string][]any, len(e.names))
	for i, name := range e.names {
		groups[name] = append(groups[name], e.children[i])
	}
	members := make(map[string]any, len(groups))
	for name, group := range groups {
		members[name] = group[0]
		if len(group) > 1 {
			members[name] = group
		}
	}
	return members
}
