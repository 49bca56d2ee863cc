// Times are shown in the user's time zone, in a form that the search form accepts.

/** @param {number} n */
const two = (n) => String(n).padStart(2, "0");

/**
 * Gives a time such as "2027-01-31 09:30:00".
 * @param {string | number} time
 */
export function moment(time) {
  const t = new Date(time);
  const date = `${t.getFullYear()}-${two(t.getMonth() + 1)}-${two(t.getDate())}`;
  const clock = `${two(t.getHours())}:${two(t.getMinutes())}:${two(t.getSeconds())}`;
  return `${date} ${clock}`;
}

/** @param {Date} time */
function offset(time) {
  const east = -time.getTimezoneOffset();
  const minutes = Math.abs(east);
  return `${east < 0 ? "-" : "+"}${two(Math.floor(minutes / 60))}:${two(minutes % 60)}`;
}

export const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;

/**
 * Adds the user's zone offset to a typed date or time that has none, so that it means the same to the
 * node and in a link. Other text is left for the node to read or refuse.
 * @param {string} text
 */
export function withOffset(text) {
  const dateAndTime = /^(\d{4}-\d\d-\d\d)(?:[ T]+(\d\d?)(:\d\d(?::\d\d)?))?$/;
  const [, date, hour = "0", rest = ":00"] = dateAndTime.exec(text) ?? [];
  const clock = two(Number(hour)) + rest;
  const time = new Date(`${date}T${clock}`);
  return Number.isNaN(time.getTime()) || !date ? text : `${date} ${clock}${offset(time)}`;
}
