// The page shows either this node, or one of its sites: ?at=NAME in the address names the site. The files of the page
// are always this node's. Only the data comes from the site, and this node passes each request on.

/** The name of the site that the page shows. It is empty if the page shows this node. */
export const shownSite = new URLSearchParams(location.search).get("at") ?? "";

/** The start of the path of each request to the admin API. */
export const apiRoot = shownSite ? `v1/sites/${encodeURIComponent(shownSite)}/admin/v1/` : "v1/";

/**
 * Returns the address of a view of a site. Following the link loads the page anew, so nothing that one node has said
 * can be shown as another node's.
 * @param {string} name
 * @param {string} view  as `href` in route.js returns it
 */
export const siteHref = (name, view) => `?${new URLSearchParams({ at: name })}${view}`;
