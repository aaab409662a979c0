package reconcile

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/tillhook/tillhook/retry"
	"github.com/tillhook/tillhook/verify"
)

// ShopifyReconciled is the type of the events that [Shopify] makes of orders.
const ShopifyReconciled = "orders/reconciled"

// ShopifyConfig configures [Shopify]. Shop, AccessToken and Version are required.
type ShopifyConfig struct {
	// Shop is the shop's permanent domain, as in "example.myshopify.com".
	Shop string
	// AccessToken is the Admin API's, with the read_orders scope.
	AccessToken string
	// Version is the Admin API's, as in "2026-07". It is the events' representation.
	Version string
	// Fields is the GraphQL selection that the handler needs of an order. The default is
	// name, cancelledAt, displayFinancialStatus, totalPriceSet and totalRefundedSet.
	Fields string
	// AllOrders says that the token has read_all_orders. Without it, Shopify hides
	// orders that were made over 60 days ago, however lately they changed.
	AllOrders bool
	API
}

var (
	shopifyDomain  = regexp.MustCompile(`^[a-z0-9][a-z0-9-]*\.myshopify\.com$`)
	shopifyVersion = regexp.MustCompile(`^\d{4}-\d\d$`)
)

// Shopify lists a shop's orders by the time of their last update, as Shopify
// keeps no list of events. Each version of an order arrives once, as an event of
// type [ShopifyReconciled], whether or not its webhooks came. That type needs a
// route, whose effect keys stop the repeat.
//
// The event's object is GraphQL's order, not a webhook's. It has Fields, test,
// updatedAt and, as a webhook has them, id and admin_graphql_api_id.
func Shopify(cfg ShopifyConfig) (Provider, error) {
	shop := strings.TrimSuffix(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(cfg.Shop)), "https://"), "/")
	version := strings.TrimSpace(cfg.Version)
	switch {
	case !shopifyDomain.MatchString(shop):
		return nil, errors.New(`reconcile: shopify: Shop must be the shop's permanent domain, as in "example.myshopify.com"`)
	case !shopifyVersion.MatchString(version):
		return nil, errors.New(`reconcile: shopify: Version must be an API version, as in "2026-07"`)
	}
	token, tokenErr := credential("AccessToken", cfg.AccessToken)
	c, clientErr := cfg.client("https://" + shop)
	parser, parserErr := newParser(verify.Shopify)
	if err := errors.Join(tokenErr, clientErr, parserErr); err != nil {
		return nil, failed("shopify", err)
	}
	const money = " { shopMoney { amount currencyCode } }"
	fields := cmp.Or(cfg.Fields, "name cancelledAt displayFinancialStatus totalPriceSet"+money+" totalRefundedSet"+money)
	return &shopify{
		client: c, parser: parser, shop: shop, version: version, allOrders: cfg.AllOrders,
		header: func() http.Header {
			return http.Header{"X-Shopify-Access-Token": {token}, "Content-Type": {"application/json"}}
		},
		query: `query($window: String!, $after: String) { orders(first: 50, after: $after, sortKey: UPDATED_AT, query: $window) {
			pageInfo { hasNextPage endCursor } nodes { id updatedAt test ` + fields + "\n} } }",
	}, nil
}

type shopify struct {
	*client
	parser               verify.Parser
	header               func() http.Header
	shop, version, query string
	allOrders            bool
}

func (p *shopify) Describe() Description {
	d := Description{Name: "shopify", Types: []string{ShopifyReconciled}}
	if !p.allOrders {
		d.Retention = 60 * 24 * time.Hour
	}
	return d
}

type shopifyReply struct {
	Data struct {
		Orders struct {
			Nodes    []map[string]json.RawMessage
			PageInfo struct {
				HasNextPage *bool
				EndCursor   string
			}
		}
	}
	Errors     []struct{ Extensions struct{ Code string } }
	Extensions struct {
		Cost struct {
			RequestedQueryCost float64
			ThrottleStatus     struct{ CurrentlyAvailable, RestoreRate float64 }
		}
	}
}

// failure reads the errors that Shopify sends with a 200.
func (r *shopifyReply) failure() error {
	if len(r.Errors) == 0 {
		if info := r.Data.Orders.PageInfo; info.HasNextPage == nil || *info.HasNextPage && info.EndCursor == "" {
			return errNoList
		}
		return nil
	}
	switch cost := r.Extensions.Cost; r.Errors[0].Extensions.Code {
	case "THROTTLED":
		seconds := (cost.RequestedQueryCost - cost.ThrottleStatus.CurrentlyAvailable) / max(cost.ThrottleStatus.RestoreRate, 1)
		return retry.After(time.Duration(min(seconds, 3600)*float64(time.Second)), errors.New("the API throttled the query"))
	case "INTERNAL_SERVER_ERROR":
		return errors.New("the API reported an internal error")
	case "ACCESS_DENIED":
		return retry.Permanent(errors.New("the API denied access; check that the token's scopes cover orders and Fields"))
	case "MAX_COST_EXCEEDED":
		return retry.Permanent(errors.New("the query costs too much; ask for fewer Fields"))
	}
	return retry.Permanent(errors.New("the API refused the query; check Fields and Version"))
}

func (p *shopify) List(ctx context.Context, w Window, cursor string) (Page, error) {
	variables := map[string]string{
		"window": fmt.Sprintf("updated_at:>='%s' AND updated_at:<'%s'", w.From.UTC().Format(time.RFC3339), w.Until.UTC().Format(time.RFC3339)),
	}
	if cursor != "" {
		variables["after"] = cursor
	}
	body, _ := json.Marshal(struct { // strings
		Query     string            `json:"query"`
		Variables map[string]string `json:"variables"`
	}{p.query, variables})

	var reply shopifyReply
	err := p.persist(ctx, func() (err error) {
		if reply, err = call[shopifyReply](ctx, p.client, http.MethodPost, "/admin/api/"+p.version+"/graphql.json", p.header(), string(body)); err != nil {
			return err
		}
		return reply.failure()
	})
	if err != nil {
		return Page{}, err
	}
	var page Page
	for _, order := range reply.Data.Orders.Nodes {
		page.Items = append(page.Items, p.item(order))
	}
	if info := reply.Data.Orders.PageInfo; *info.HasNextPage {
		page.Next = info.EndCursor
	}
	return page, nil
}

// item gives an order the id that its webhooks have, and so the same subject.
func (p *shopify) item(order map[string]json.RawMessage) Item {
	var gid string
	var updated time.Time
	decodeErr := errors.Join(json.Unmarshal(order["id"], &gid), json.Unmarshal(order["updatedAt"], &updated))
	id, idErr := strconv.ParseUint(strings.TrimPrefix(gid, "gid://shopify/Order/"), 10, 64)
	req := &verify.Request{Method: http.MethodPost, Header: http.Header{}}
	if decodeErr != nil || idErr != nil {
		req.Body, _ = json.Marshal(order) // it has just been decoded
		return Item{Request: req}
	}
	order["admin_graphql_api_id"], order["id"] = order["id"], strconv.AppendUint(nil, id, 10)
	req.Body, _ = json.Marshal(order)
	req.Header.Set("X-Shopify-Webhook-Id", fmt.Sprintf("%d@%s", id, updated.UTC().Format(time.RFC3339Nano)))
	req.Header.Set("X-Shopify-Topic", ShopifyReconciled)
	req.Header.Set("X-Shopify-Shop-Domain", p.shop)
	req.Header.Set("X-Shopify-Api-Version", p.version)
	return parseItem(p.parser, req)
}
