export const UNIT = "cents";
